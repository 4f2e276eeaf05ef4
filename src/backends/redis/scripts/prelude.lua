-- Starts every script: reads the key's state, and changes nothing.
-- KEYS[1] is the key's hash, and ARGV[1] the key prefix.
--
-- No script has a "#!lua" line, so a full server refuses one only if its first write takes memory.
local key, prefix = KEYS[1], ARGV[1]
local OK, FOUND, BACKOFF, HELD, LOST = 1, 2, 3, 4, 5

local state = redis.pcall('HMGET', key, 'token', 'watched', 'lease_at', 'lease_ms',
                          'failed_at', 'backoff_ms', 'keep_ms', 'failures', 'error', 'prefix')
local foreign = state.err
if foreign and not string.find(foreign, 'WRONGTYPE', 1, true) then return state end
local holder, watched = state[1], state[2]

-- The name 'shop2k' starts with the prefixes 'shop' and 'shop2', so a hash holds the length of its
-- writer's. One from release 1.1 does not, and counts as every such cache's.
local anothers = state[10] and tonumber(state[10]) ~= #prefix

local function node_ms()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- What is left of a span, or nil. One that is damaged, or that starts in the future because a
-- clock went back or the key moved to another node, is over.
local function left_of(start, length, now_ms)
    start, length = tonumber(start), tonumber(length)
    if start and length and length > 0 and length < 2^47 and start <= now_ms + 1000
        and now_ms <= start + length then
        return math.max(1, math.min(length, start + length - now_ms))
    end
end

local function is_held(now_ms)
    return holder and left_of(state[3], state[4], now_ms)
end

local function backoff_left(now_ms)
    return left_of(state[5], state[6], now_ms)
end

local function failures_in_a_row(now_ms)
    return left_of(state[5], state[7], now_ms) and tonumber(state[8]) or 0
end

-- A user who may not publish loses only speed: waiters then poll.
local function wake()
    if watched then redis.pcall('PUBLISH', prefix .. 'wake', string.sub(key, #prefix + 1)) end
end
