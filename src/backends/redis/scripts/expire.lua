local now_ns = tonumber(ARGV[2])

-- Deleting first lets the rest through on a full server, where the record takes no more room.
redis.call('HDEL', key, 'token')
keep_only_record()
wake()

local record = redis.call('HGET', key, 'record')
local expiry = expiry_of(record)
if not expiry then
    redis.call('DEL', key)
    return OK
end
local field = string.sub(record, 25, 32)
if now_ns < expiry then field = struct.pack('<I4I4', now_ns % 2^32, math.floor(now_ns / 2^32)) end
field = string.sub(field, 1, 7) .. string.char(string.byte(field, 8) % 128 + 128)
redis.call('HSET', key, 'record', string.sub(record, 1, 24) .. field .. string.sub(record, 33))

-- The record now ends with its stale window, and a second for the clocks to differ.
local low, high = struct.unpack('<I4B', record, 8)
local stale_ms = high * 2^32 + low
local left = redis.call('PTTL', key)
if stale_ms < 2^40 - 1 and (left == -1 or left > stale_ms + 1000) then
    redis.call('PEXPIRE', key, digits(stale_ms + 1000))
end
return OK
