-- Redis cannot append to a field, so this copies the record. The library keeps those to about 4 KB.
-- Returns the new size, or 0 without a record.
local bytes = ARGV[2]

local record = redis.call('HGET', key, 'record')
if not record then return 0 end
redis.call('HSET', key, 'record', record .. bytes)
return #record + #bytes
