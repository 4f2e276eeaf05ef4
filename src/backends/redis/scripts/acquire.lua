-- Records are judged by the caller's `now_ns`, which is one clock for a whole cluster.
-- An empty `seen_id` forces a recompute.
local token, lease_ms, seen_id, now_ns = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

if seen_id ~= '' then
    local record = redis.call('HGET', key, 'record')
    if (expiry_of(record) or 0) > now_ns and string.byte(record, 32) < 128
        and string.sub(record, 17, 24) ~= seen_id then
        return {FOUND, record}
    end
end

-- What is left of a span, or nil. One that is damaged, or that starts in the future because a
-- clock went back or the key moved to another node, is over.
local now_ms = node_ms()
local function left_of(start, length)
    start, length = tonumber(start), tonumber(length)
    if start and length and length > 0 and length < 2^47 and start <= now_ms + 1000
        and now_ms <= start + length then
        return math.max(1, math.min(length, start + length - now_ms))
    end
end

local backoff_ms = left_of(state[5], state[6])
if backoff_ms then return {BACKOFF, tonumber(state[9]) or 0, backoff_ms} end

-- The holder's own token is a request that was sent twice.
if holder and holder ~= token and left_of(state[3], state[4]) then
    if not watched then redis.pcall('HSET', key, 'watched', 1) end
    return {HELD, holder}
end

hold(token, now_ms, lease_ms)
return {OK, left_of(state[5], state[7]) and tonumber(state[8]) or 0}
