local seen_id = ARGV[2]

local record = redis.call('HGET', key, 'record')
if not expiry_of(record) or string.sub(record, 17, 24) ~= seen_id then return OK end
if not holder and not state[5] then
    redis.call('DEL', key)
    return OK
end
-- What stays must not inherit a record's lack of a TTL.
local now_ms = node_ms()
redis.call('HDEL', key, 'record')
keep_for(math.max(is_held(now_ms) or 0, backoff_left(now_ms) or 0,
                  left_of(state[5], state[7], now_ms) or 0) + 60000)
return OK
