-- An empty record stands for one that the server refused as too large.
local seen_id, keep_ms, record = ARGV[2], ARGV[3], ARGV[4]

local old = redis.call('HGET', key, 'record')
local id = expiry_of(old) and string.sub(old, 17, 24) or string.rep('\0', 8)
if id ~= seen_id then return LOST end
wake()
if record ~= '' then return store(record, keep_ms) end
redis.call('DEL', key)
return OK
