-- Stores a probe for `clear` to remove, for a day. With DEL first, even a full server takes it.
redis.call('DEL', key)
return store('?', '86400000')
