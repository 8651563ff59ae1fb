"""The backend's Lua scripts. A `life` is in milliseconds, and empty for no expiry.

They store with SET, because CG.SET adds the policy's STALE to the timeout. The manual lists the
commands that they need from an ACL rule.
"""

_STORE = """
local function store(key, value, life)
    if life == '' then return redis.call('SET', key, value) end
    return redis.call('SET', key, value, 'PX', life)
end
"""
_AGE = """
local function age_since(microseconds)
    local now = redis.call('TIME')
    return string.format('%.3f', math.max(1, now[1] * 1e6 + now[2] - microseconds) / 1000)
end
"""
_EXPIRE = """
if ARGV[1] == '' then return redis.call('PERSIST', KEYS[1]) end
return redis.call('PEXPIRE', KEYS[1], ARGV[1])
"""

# ARGV: value, life, and perhaps when the view that the value comes from began.
ADD = f"""{_STORE}{_AGE}
if redis.call('CG.PEEK', KEYS[1]) then return 0 end
if ARGV[2] == '0' then return 1 end
local reply = ARGV[3] and redis.call('CG.GET', KEYS[1])
if reply and reply[1] ~= 'reject' and reply[1] ~= 'null' then
    if reply[1] ~= 'load' then return 0 end
    local age = age_since(ARGV[3])
    if redis.call('CG.FILL', KEYS[1], reply[3], ARGV[1], 'AGE', age) == 0 then return 0 end
end
store(KEYS[1], ARGV[1], ARGV[2])
return 1
"""
# ARGV: life, then the values.
SET_MANY = f"""{_STORE}
for n, key in ipairs(KEYS) do store(key, ARGV[n + 1], ARGV[1]) end
"""
# ARGV: life, when the transaction began, when it called `set`, whether it wrote, then for each key
# its value and what `get` had found: 'hit', 'miss' or ''.
#
# Of two sets that race, CG.SET keeps neither. That suits copies of rows, with two exceptions:
# - Readers that all missed one key would keep deleting each other's value. So theirs is checked by
#   a fill, or is LOADED, and neither counts as a change.
# - A set after a hit may be a counter's, which has no other copy. It leaves the time of its call
#   in a second key, so that the later of two calls stays.
SET_FROM_TRANSACTION = f"""{_STORE}{_AGE}
local life, began, called, wrote = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'
local function set_since(moment, key, value, ...)
    redis.call('CG.SET', key, value, 'AGE', age_since(moment), ...)
    return redis.call('CG.PEEK', key)
end
local function fill(key, value)
    local reply = redis.call('CG.GET', key, 'REFRESH')
    if reply[1] ~= 'load' and reply[1] ~= 'refresh' then
        return set_since(began, key, value, 'LOADED')
    end
    return redis.call('CG.FILL', key, reply[3], value, 'AGE', age_since(began)) == 1
end
local function may_store(key, value, found)
    if not wrote then return found ~= 'miss' or fill(key, value) end
    local held, stamp = redis.call('CG.PEEK', key), key .. ':cacheguard-set-at'
    if found == 'miss' and held == value then return false end
    local rival = held and found ~= '' and tonumber(redis.call('CG.PEEK', stamp) or '')
    if rival and rival > tonumber(called) then return false end
    if rival or (held and found == 'hit') then
        store(stamp, called, 60000)
        if not rival then return set_since(called, key, value) end
        return redis.call('CG.SET', key, value)
    end
    redis.call('DEL', stamp)
    if held or found ~= 'miss' then return set_since(began, key, value) end
    if fill(key, value) then return redis.call('CG.SET', key, value) end
end
for n, key in ipairs(KEYS) do
    local value, found = ARGV[2 * n + 3], ARGV[2 * n + 4]
    if may_store(key, value, found) then store(key, value, life) end
end
"""
# ARGV: when the view began, REFRESH or '', the token whose place it may use or '', the value, and
# further options of CG.FILL.
FILL = f"""{_AGE}
local options = {{ ARGV[2] ~= '' and ARGV[2] or nil }}
if ARGV[3] ~= '' then table.insert(options, 'WITHIN') table.insert(options, ARGV[3]) end
local reply = redis.call('CG.GET', KEYS[1], unpack(options))
if reply[1] == 'load' or reply[1] == 'refresh' then
    redis.call('CG.FILL', KEYS[1], reply[3], ARGV[4], 'AGE', age_since(ARGV[1]), unpack(ARGV, 5))
end
"""
# May go before FILL. It voids the load of another reader, by deleting that load's marker.
VOID_OTHER_LOAD = """
if not redis.call('CG.PEEK', KEYS[1]) then redis.call('DEL', KEYS[1]) end"""
# May go after FILL, for the case that it has stored nothing.
DELETE_OTHER_VALUE = """
local held = redis.call('CG.PEEK', KEYS[1])
if held and held ~= ARGV[4] then redis.call('DEL', KEYS[1]) end
"""
# ARGV: life.
TOUCH = f"""
if not redis.call('CG.PEEK', KEYS[1]) then return 0 end{_EXPIRE}"""
# KEYS: target, source. ARGV: life.
COPY = f"""
redis.call('CG.DEL', KEYS[1])
local source = redis.call('CG.READ', KEYS[2], 'META')
if not source[2] or #source[5] == 0 then return 0 end
redis.call('CG.SET', KEYS[1], source[2], 'TAGS', unpack(source[5])){_EXPIRE}"""
# ARGV: delta. The sum is read back as text, because Lua's numbers have only 53 bits. INCRBY takes
# no tagged value, so that becomes a string for a moment, and then gets its tags and expiry back.
INCR = """
local key = KEYS[1]
local value = redis.call('CG.PEEK', key)
if not value then return false end
local sum = redis.pcall('INCRBY', key, ARGV[1])
if type(sum) ~= 'table' then return redis.call('CG.PEEK', key) end
if not sum.err:find('WRONGTYPE') then return sum end
local tags, left = redis.call('CG.READ', key, 'META')[5], redis.call('PTTL', key)
if #tags == 0 then return false end
redis.call('SET', key, value)
sum = redis.pcall('INCRBY', key, ARGV[1])
value = redis.call('CG.PEEK', key)
redis.call('DEL', key)
redis.call('CG.SET', key, value, 'TAGS', unpack(tags))
if left < 0 then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, left) end
if type(sum) == 'table' then return sum end
return value
"""
