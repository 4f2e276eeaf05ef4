-- Returns the record or nil; the failures, their code and the backoff; how many bytes of the value
-- it left out; and while the key is held, for how long, and the holder's process id and host.
if foreign then return {'', 0, 0, 0, 0} end
if anothers then return {false, 0, 0, 0, 0} end

-- Cuts a large value down to under 8 bytes. Version 2 has the value's size 12 bytes from its end.
local function abridge(record)
    if not record or #record < 1024 then return record, 0 end
    local plain = string.byte(record) == 1
    local size = plain and #record - 41 or struct.unpack('<I4', record, #record - 11)
    if size > #record - (plain and 41 or 49) then return '', 0 end
    local left_out = size - size % 8
    record = string.sub(record, 1, 32) .. string.sub(record, 33 + left_out)
    if plain then return record, left_out end
    return string.sub(record, 1, -13) .. struct.pack('<I4', size % 8) .. string.sub(record, -8),
           left_out
end

local now_ms = node_ms()
local record, note = unpack(redis.call('HMGET', key, 'record', 'holder'))
local abridged, left_out = abridge(record)
local reply = {abridged, failures_in_a_row(now_ms), tonumber(state[9]) or 0,
               backoff_left(now_ms) or 0, left_out}
if not is_held(now_ms) then return reply end

local since_ms, pid, host = string.match(note or '', '^%d+ (%d+) (%d+) (.*)')
reply[6], reply[7], reply[8] = math.max(0, now_ms - (since_ms or now_ms)), pid, host
return reply
