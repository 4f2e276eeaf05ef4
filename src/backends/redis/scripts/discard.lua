-- Removes a key that `clear` has found, unless it is another program's or cache's.
if foreign or anothers then return OK end
if state[4] or state[6] or redis.call('HEXISTS', key, 'record') == 1 then
    redis.call('DEL', key)
    wake()
end
return OK
