local token, action, keep_ms = ARGV[2], ARGV[3], ARGV[4]

if holder ~= token then return LOST end
wake()
if action == 'store' then return store(ARGV[5], keep_ms) end
if action == 'remove'
    or action == 'keep' and not state[5] and redis.call('HEXISTS', key, 'record') == 0 then
    redis.call('DEL', key)
    return OK
end

-- Deleting first lets a failure through on a full server. Some of the lease stays until the end,
-- since a migrating slot takes no write to a key that has become empty.
redis.call('HDEL', key, 'token')
if action == 'failure' then
    local backoff_ms, failures, code = ARGV[5], ARGV[6], ARGV[7]
    redis.call('HSET', key, 'failed_at', digits(node_ms()), 'backoff_ms', backoff_ms,
               'keep_ms', keep_ms, 'failures', failures, 'error', code)
    keep_for(math.max(backoff_ms, keep_ms) + 1)
end
redis.call('HDEL', key, 'watched', 'lease_at', 'lease_ms', 'holder')
return OK
