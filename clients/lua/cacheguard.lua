-- Read through cacheguard inside a Redis script or function.
--
-- Paste this file above your own code:
--
--     return cacheguard.get_or_load(KEYS[1], function()
--       return cjson.encode(redis.call("ZRANGE", KEYS[2], 0, 9, "REV"))
--     end)
--
-- A script cannot wait, so it raises an error for its client to act on:
-- `LOADBUSY <ms to pause>`, `LOADFAILED <ms to pause>` or `REJECTED <reason>`.

---@class cacheguard.Options
---@field ttl_ms? integer How long a loaded value is fresh, if not for its policy's TTL.
---@field tags? string[]|table<string, string[]> A list; for get_or_load_many, lists by key.
---@field caller? string
---@field signature? string For get_or_load.
---@field signatures? table<string, string> For get_or_load_many, by key.

---@alias cacheguard.Rows table<string, string|false|nil> An absent row is nil or false.
---@alias cacheguard.BatchLoader fun(keys: string[]): cacheguard.Rows

local cacheguard = {}
do
  local ERRORS = { busy = "LOADBUSY ", failed = "LOADFAILED ", reject = "REJECTED " }
  local REFUSALS = { "^READONLY", "^MISCONF", "^NOREPLICAS", "from read%-only scripts" }
  local MAX_TAG_BYTES, MAX_TAGS = 512, 4096
  -- A value that was built from a stale tagged one may show what was invalidated.
  local SHORT_LIFETIME = { "PX", 1000, "JITTER", 0 }

  ---What the innermost running loader has used so far. Nil outside loaders.
  ---@type { tags: string[], stale: boolean, passed: boolean }?
  local running

  ---@param list any[]
  ---@param items? any[]
  ---@return any[] list
  local function append(list, items)
    for _, item in ipairs(items or {}) do
      table.insert(list, item)
    end
    return list
  end

  ---@param tags any
  ---@param count? integer How many there must be, if some may be nil.
  local function check_tags(tags, count)
    assert(type(tags) == "table", "tags must be a list of strings")
    local found = 0
    for _ in pairs(tags) do
      found = found + 1
    end
    for n = 1, count or found do
      assert(type(tags[n]) == "string", "tags must be a list of strings")
      assert(#tags[n] <= MAX_TAG_BYTES, "a tag is over 512 bytes")
    end
  end

  ---The end of a fill: nothing, or TAGS and each tag once.
  ---@param tags string[]
  ---@return string[]
  local function tag_arguments(tags)
    local args, seen = { tags[1] and "TAGS" }, {}
    for _, tag in ipairs(tags) do
      -- One tag too many makes the server store nothing. Many more would not fit Lua's stack.
      if not seen[tag] and #args <= MAX_TAGS + 1 then
        seen[tag] = true
        table.insert(args, tag)
      end
    end
    return args
  end

  ---CG.GET, or where writes are refused, a reply of CG.PEEK in the form of CG.GET's.
  ---@param key string
  ---@param caller? string
  ---@param signature? string
  ---@return table reply
  local function get(key, caller, signature)
    local args = { running and "META" }
    for name, value in pairs({ CALLER = caller, SIG = signature }) do
      table.insert(args, name)
      table.insert(args, value)
    end
    local reply = redis.pcall("CG.GET", key, unpack(args))
    for _, refusal in ipairs(reply.err and REFUSALS or {}) do
      if reply.err:find(refusal) then
        local value = redis.call("CG.PEEK", key)
        return { value and "hit" or "load", value }
      end
    end
    return reply
  end

  ---Gives the running loader, if any, the tags of a value that it has read.
  ---@param tags? string[]
  ---@param stale boolean
  local function inherit(tags, stale)
    if running and tags and tags[1] then
      append(running.tags, tags)
      running.stale = running.stale or stale
    end
  end

  ---@param loader cacheguard.BatchLoader
  ---@param keys string[]
  ---@param tokens table<string, string|false>
  ---@return cacheguard.Rows
  local function checked_rows(loader, keys, tokens)
    local rows = loader(keys)
    for key, row in pairs(rows) do
      -- Rows filed under the wrong names would all be cached as absent.
      assert(tokens[key] ~= nil, "the loader returned a key that is not one of its keys")
      if row and type(row) ~= "string" then
        cacheguard.dont_cache()
        error("the loader returned a row that is not a string")
      end
    end
    return rows
  end

  ---Ends every flight in `tokens`, whatever the loader does.
  ---@param loader cacheguard.BatchLoader
  ---@param keys string[]
  ---@param tokens table<string, string|false>
  ---@param ttl_ms? integer
  ---@param tags table<string, string[]>
  ---@return boolean ok
  ---@return any rows_or_error
  ---@return boolean passed
  local function load_and_fill(loader, keys, tokens, ttl_ms, tags)
    local outer, used = running, { tags = {}, stale = false, passed = false }
    running = used
    local ok, rows = pcall(checked_rows, loader, keys, tokens)
    running = outer
    inherit(used.tags, used.stale)
    if outer and (used.passed or used.stale) then
      outer.stale = true
    end
    local lifetime, null_lifetime = ttl_ms and { "PX", ttl_ms } or {}, {}
    if used.stale then
      null_lifetime = SHORT_LIFETIME
      lifetime = ttl_ms and ttl_ms < 1000 and lifetime or SHORT_LIFETIME
    end
    for key, token in pairs(tokens) do
      local args = append({}, ok and rows[key] and lifetime or null_lifetime)
      append(args, tag_arguments(append(append({}, tags[key]), used.tags)))
      if token and used.passed then
        redis.call("CG.PASS", key, token)
      elseif token and not ok then
        redis.call("CG.FAIL", key, token)
      elseif token and rows[key] then
        redis.call("CG.FILL", key, token, rows[key], unpack(args))
      elseif token then
        redis.call("CG.FILLNULL", key, token, unpack(args))
      end
    end
    return ok, rows, used.passed
  end

  ---@param keys string[]
  ---@param loader cacheguard.BatchLoader
  ---@param options cacheguard.Options
  ---@param tags table<string, string[]>
  ---@param absent table<string, true> The rejections that count as an absent row.
  ---@return table<string, string>
  local function read(keys, loader, options, tags, absent)
    local ttl_ms = options.ttl_ms
    assert(not ttl_ms or ttl_ms > 0 and ttl_ms % 1 == 0, "ttl_ms must be a positive integer")
    local page, missing, tokens, must_load, problem = {}, {}, {}, false, nil
    local old_tags = {}
    for _, key in ipairs(keys) do
      if tokens[key] == nil then
        local reply = get(key, options.caller, (options.signatures or {})[key] or options.signature)
        local status, detail = reply[1], reply[3]
        page[key] = reply[2] or nil
        inherit(tags[key], false)
        inherit(reply[5], status == "stale")
        if status == "load" or status == "refresh" then
          append(old_tags, reply[5])
          table.insert(missing, key)
          tokens[key], must_load = detail or false, must_load or status == "load"
        elseif reply.err or ERRORS[status] and not absent[detail] then
          -- Kept for later, so that one bad key loses no other's token.
          problem = { err = reply.err or ERRORS[status] .. detail }
        end
      end
    end
    if #missing > 0 then
      local ok, rows, passed = load_and_fill(loader, missing, tokens, ttl_ms, tags)
      if ok then
        for key in pairs(tokens) do
          page[key] = rows[key] or nil
        end
      elseif must_load or passed then
        error(rows, 0)
      else
        inherit(old_tags, true)
        redis.log(redis.LOG_WARNING, "cacheguard: a refresh failed: " .. cjson.encode(rows))
      end
    end
    if problem then
      error(problem)
    end
    return page
  end

  ---Gives the key's value, or nil if its row is absent, as `loader(key)` does.
  ---@param key string
  ---@param loader fun(key: string): string|false|nil
  ---@param options? cacheguard.Options
  ---@return string?
  function cacheguard.get_or_load(key, loader, options)
    local function load_one()
      return { [key] = loader(key) }
    end
    options = options or {}
    check_tags(options.tags or {})
    return read({ key }, load_one, options, { [key] = options.tags }, {})[key]
  end

  ---Reads a page. `loader(missing_keys)` and the result both leave absent rows out.
  ---A key that an id rule or an allow-list rejects counts as absent, and does not fail the page.
  ---@param keys string[]
  ---@param loader cacheguard.BatchLoader
  ---@param options? cacheguard.Options
  ---@return table<string, string>
  function cacheguard.get_or_load_many(keys, loader, options)
    options = options or {}
    local tags, is_key = options.tags or {}, {}
    for _, key in ipairs(keys) do
      is_key[key] = true
    end
    assert(type(tags) == "table", "a page's tags must be lists by key")
    for key, list in pairs(tags) do
      assert(is_key[key], "a page's tags must be lists by key, and only for its keys")
      check_tags(list)
    end
    return read(keys, loader, options, tags, { id = true, filter = true })
  end

  ---Inside a loader, adds tags to what it is loading: to every key, if that is a page.
  ---The tags of what a loader reads through cacheguard are added without this.
  ---@param ... string
  function cacheguard.add_tags(...)
    assert(running, "add_tags must be called inside a loader")
    check_tags({ ... }, select("#", ...))
    append(running.tags, { ... })
  end

  ---Inside a loader, keeps its rows or its error for this call alone. No backoff starts.
  function cacheguard.dont_cache()
    assert(running, "dont_cache must be called inside a loader")
    running.passed = true
  end
end
