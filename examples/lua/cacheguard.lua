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
---@field caller? string
---@field signature? string For get_or_load.
---@field signatures? table<string, string> For get_or_load_many, by key.

---@alias cacheguard.Rows table<string, string|false|nil> An absent row is nil or false.
---@alias cacheguard.BatchLoader fun(keys: string[]): cacheguard.Rows

local cacheguard = {} -- luacheck: ignore 241 (the code pasted below reads it)
do
  local ERRORS = { busy = "LOADBUSY ", failed = "LOADFAILED ", reject = "REJECTED " }
  local REFUSALS = { "^READONLY", "^MISCONF", "^NOREPLICAS", "from read%-only scripts" }

  ---CG.GET, or where writes are refused, a reply of CG.PEEK put as CG.GET would have.
  ---@param key string
  ---@param caller? string
  ---@param signature? string
  ---@return table reply
  local function get(key, caller, signature)
    local args = {}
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

  ---@param loader cacheguard.BatchLoader
  ---@param keys string[]
  ---@param tokens table<string, string|false>
  ---@return cacheguard.Rows
  local function checked_rows(loader, keys, tokens)
    local rows = loader(keys)
    for key, row in pairs(rows) do
      -- Rows filed under the wrong names would all be cached as absent.
      assert(tokens[key] ~= nil, "the loader returned a key that is not one of its keys")
      assert(not row or type(row) == "string", "the loader returned a row that is not a string")
    end
    return rows
  end

  ---Ends every flight in `tokens`, whatever the loader does.
  ---@param loader cacheguard.BatchLoader
  ---@param keys string[]
  ---@param tokens table<string, string|false>
  ---@param ttl_ms? integer
  ---@return boolean ok
  ---@return any rows_or_error
  local function load_and_fill(loader, keys, tokens, ttl_ms)
    local ok, rows = pcall(checked_rows, loader, keys, tokens)
    local expiry = ttl_ms and { "PX", ttl_ms } or {}
    for key, token in pairs(tokens) do
      if token and not ok then
        redis.call("CG.FAIL", key, token)
      elseif token and rows[key] then
        redis.call("CG.FILL", key, token, rows[key], unpack(expiry))
      elseif token then
        redis.call("CG.FILLNULL", key, token)
      end
    end
    return ok, rows
  end

  ---@param keys string[]
  ---@param loader cacheguard.BatchLoader
  ---@param options cacheguard.Options
  ---@param absent table<string, true> The rejections that count as an absent row.
  ---@return table<string, string>
  local function read(keys, loader, options, absent)
    local ttl_ms = options.ttl_ms
    assert(not ttl_ms or ttl_ms > 0 and ttl_ms % 1 == 0, "ttl_ms must be a positive integer")
    local page, missing, tokens, must_load, problem = {}, {}, {}, false, nil
    for _, key in ipairs(keys) do
      if tokens[key] == nil then
        local reply = get(key, options.caller, (options.signatures or {})[key] or options.signature)
        local status, detail = reply[1], reply[3]
        page[key] = reply[2] or nil
        if status == "load" or status == "refresh" then
          table.insert(missing, key)
          tokens[key], must_load = detail or false, must_load or status == "load"
        elseif reply.err or ERRORS[status] and not absent[detail] then
          -- Kept for later, so that one bad key loses no other's token.
          problem = { err = reply.err or ERRORS[status] .. detail }
        end
      end
    end
    if #missing > 0 then
      local ok, rows = load_and_fill(loader, missing, tokens, ttl_ms)
      if ok then
        for key in pairs(tokens) do
          page[key] = rows[key] or nil
        end
      elseif must_load then
        error(rows, 0)
      else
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
    return read({ key }, load_one, options or {}, {})[key]
  end

  ---Reads a page. `loader(missing_keys)` and the result both leave absent rows out.
  ---A key that an id rule or an allow-list rejects counts as absent, and spoils no page.
  ---@param keys string[]
  ---@param loader cacheguard.BatchLoader
  ---@param options? cacheguard.Options
  ---@return table<string, string>
  function cacheguard.get_or_load_many(keys, loader, options)
    return read(keys, loader, options or {}, { id = true, filter = true })
  end
end
