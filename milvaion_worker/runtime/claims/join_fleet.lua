-- Renews the caller's entry in a sorted set of instances, whose scores are the times at which the
-- entries lapse, in Unix milliseconds by Redis's own clock.
--
-- A lapsed entry is kept, so that a successor that starts late still finds its predecessor. The
-- first release removes lapsed entries before it reads the set, so it never counts one.
--
-- ARGV: the entry, its lease, and how long to keep a lapsed entry, both in milliseconds.
-- The answer is {the time, the entries and their scores before the renewal}.

local key, lease, keep = KEYS[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local found = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
-- A Redis that is out of memory refuses ZADD only if that is the script's first write.
redis.call('ZADD', key, now + lease, ARGV[1])
redis.call('ZREMRANGEBYSCORE', key, 0, now - keep)
redis.call('PEXPIRE', key, math.max(redis.call('PTTL', key), lease + keep))
return {now, found}
