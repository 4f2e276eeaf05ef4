-- Redis cannot append to a field, and rewriting a long record would copy all of it, here and to
-- each replica. So the bytes go to the fields '1' to `pieces`, which a read joins to 'record'.
-- Returns the new size, or 0 without a record.
local bytes, pieces = ARGV[2], tonumber(ARGV[3])

local size = tonumber(redis.call('HGET', key, 'size')) or redis.call('HSTRLEN', key, 'record')
if size == 0 then return 0 end
local piece = math.min(math.floor(size / 4096), pieces)
local field = piece > 0 and piece or 'record'
size = size + #bytes
redis.call('HSET', key, field, (redis.call('HGET', key, field) or '') .. bytes, 'size', size)
return size
