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
if backoff_ms then return {BACKOFF, tonumber(state[9]) or 0, backoff_ms, state[8]} end

-- The holder's own token may ask again.
if holder ~= token and is_held(now_ms) then
    -- A full server refuses the mark. The third element says that the release will be published.
    if not watched and type(redis.pcall('HSET', key, 'watched', 1)) == 'number' then
        watched = '1'
    end
    return {HELD, holder, watched == '1' and 1 or nil}
end

hold(token, now_ms, lease_ms, 'prefix', #prefix,
     'holder', token .. ' ' .. digits(now_ms) .. ' ' .. process)
-- From Redis 7 on, a holder can tell its waiters that it may not publish.
if redis.acl_check_cmd then
    local known, allowed = pcall(redis.acl_check_cmd, 'PUBLISH', prefix .. 'wake', '')
    if not (known and allowed) then redis.call('HSET', key, 'watched', 0) end
end
return {OK, failures_in_a_row(now_ms)}
