-- Adds cancelled occurrence ids to a sorted set, and keeps only the latest.
--
-- A score is the time in microseconds, but always above all earlier ones. So a reader that has
-- seen a score has seen all below it, even if a new master's clock is behind.
--
-- ARGV: how many to keep, for how many milliseconds, then the ids.

local key, most = KEYS[1], tonumber(ARGV[1])
local clock = redis.call('TIME')
local highest = tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) or 0
local base = math.max(clock[1] * 1000000 + clock[2], highest)
for index = 3, #ARGV do
  redis.call('ZADD', key, 'NX', string.format('%.0f', base + index), ARGV[index])
end

-- It trims by score, since a user's permissions may list only the commands of the other scripts.
local excess = redis.call('ZRANGE', key, -most - 1, -most - 1, 'WITHSCORES')
if excess[2] then redis.call('ZREMRANGEBYSCORE', key, 0, excess[2]) end
redis.call('PEXPIRE', key, ARGV[2])
