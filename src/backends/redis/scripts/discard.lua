-- Removes a key that `clear` has found, unless it is another program's. It runs without the
-- prelude, which would delete a key of another type.
local key, OK = KEYS[1], 1

local state = redis.pcall('HMGET', key, 'lease_ms', 'backoff_ms')
if state.err then return string.find(state.err, 'WRONGTYPE', 1, true) and OK or state end
if state[1] or state[2] or redis.call('HEXISTS', key, 'record') == 1 then redis.call('DEL', key) end
return OK
