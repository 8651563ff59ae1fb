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
    return math.max(0, math.ceil((now[1] * 1e6 + now[2] - microseconds) / 1000))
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
# ARGV: life, when the transaction began, whether it wrote, then for each key its value and whether
# it was missed. Of two sets that race, CG.SET keeps neither. Readers that all missed one key would
# thus keep deleting each other's value, so theirs is checked by a fill, which counts as no change.
SET_FROM_TRANSACTION = f"""{_STORE}{_AGE}
local life, age, wrote = ARGV[1], age_since(ARGV[2]), ARGV[3] == '1'
local function may_store(key, value, missed)
    if not (wrote or missed) then return true end
    local held = wrote and redis.call('CG.PEEK', key)
    if missed and held == value then return false end
    local reply = missed and not held and redis.call('CG.GET', key, 'REFRESH')
    if reply and (reply[1] == 'load' or reply[1] == 'refresh') then
        if redis.call('CG.FILL', key, reply[3], value, 'AGE', age) == 0 then return false end
        return not wrote or redis.call('CG.SET', key, value)
    end
    redis.call('CG.SET', key, value, 'AGE', age)
    return redis.call('CG.PEEK', key)
end
for n, key in ipairs(KEYS) do
    local value, missed = ARGV[2 * n + 2], ARGV[2 * n + 3] == '1'
    if may_store(key, value, missed) then store(key, value, life) end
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
