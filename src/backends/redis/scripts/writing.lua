-- Follows the prelude in each script that writes a key. A key of another type is replaced.
if foreign then redis.call('DEL', key) end

-- Redis may write a large Lua number with an exponent.
local function digits(number)
    return string.format('%.0f', number)
end

-- Makes the hash last for `ms` more at least. Only a record keeps it for ever.
local function keep_for(ms)
    local left = redis.call('PTTL', key)
    if left < ms and (left >= 0 or redis.call('HEXISTS', key, 'record') == 0) then
        redis.call('PEXPIRE', key, digits(ms))
    end
end

-- A token outlasts its lease, so that a slow batch still commits the keys that nobody took.
local function hold(token, now_ms, lease_ms, ...)
    redis.call('HSET', key, 'token', token, 'lease_at', digits(now_ms), 'lease_ms', lease_ms, ...)
    keep_for(lease_ms + 60000)
end

local function keep_only_record()
    for _, field in ipairs(redis.call('HKEYS', key)) do
        if field ~= 'record' and field ~= 'prefix' then redis.call('HDEL', key, field) end
    end
end

-- When the server refuses the record, the old one and the lease still go.
local function store(record, keep_ms)
    local written = redis.pcall('HSET', key, 'record', record, 'prefix', #prefix)
    if type(written) == 'table' then
        redis.pcall('DEL', key)
        return written
    end
    keep_only_record()
    if keep_ms == '0' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, keep_ms) end
    return OK
end

-- Nanoseconds, or nil without a whole header. The top bit, left out here, marks an expired record.
local function expiry_of(record)
    if not record or #record < 32 then return nil end
    local low, high = struct.unpack('<I4I4', record, 25)
    return high % 2^31 * 2^32 + low
end
