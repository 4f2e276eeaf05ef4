-- Returns the record or nil; the failures, their code and the backoff; and while the key is held,
-- for how long, and the holder's process id and host.
if foreign then return {'', 0, 0, 0} end

local now_ms = node_ms()
local record, note = unpack(redis.call('HMGET', key, 'record', 'holder'))
local reply = {record, failures_in_a_row(now_ms), tonumber(state[9]) or 0, backoff_left(now_ms) or 0}
if not is_held(now_ms) then return reply end

local token, since_ms, pid, host = string.match(note or '', '^(%d+) (%d+) (%d+) (.*)')
if token ~= holder then since_ms, pid, host = now_ms, 0, '' end
reply[5], reply[6], reply[7] = math.max(0, now_ms - since_ms), pid, host
return reply
