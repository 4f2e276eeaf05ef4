-- Records are judged by the caller's `now_ns`, which is one clock for a whole cluster.
-- An empty `seen_id` forces a recompute.
local token, lease_ms, seen_id, now_ns = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
local process = ARGV[6]

if seen_id ~= '' then
    local record = redis.call('HGET', key, 'record')
    if (expiry_of(record) or 0) > now_ns and string.byte(record, 32) < 128
        and string.sub(record, 17, 24) ~= seen_id then
        return {FOUND, record}
    end
end

local now_ms = node_ms()
local backoff_ms = backoff_left(now_ms)
if backoff_ms then return {BACKOFF, tonumber(state[9]) or 0, backoff_ms} end

-- The holder's own token may ask again.
if holder ~= token and is_held(now_ms) then
    if not watched then redis.pcall('HSET', key, 'watched', 1) end
    return {HELD, holder}
end

-- Release 1.0 takes a lease without touching `holder`, so that field names the token it is about.
hold(token, now_ms, lease_ms, 'holder', token .. ' ' .. digits(now_ms) .. ' ' .. process)
return {OK, failures_in_a_row(now_ms)}
