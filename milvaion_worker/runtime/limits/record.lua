-- The record of one limit: its places, and the line of the jobs that wait for one.
--
-- A limit has `amount` places, and each place is a lease. A concurrency limit's place is free again
-- when its job has ended, and a rate limit's a `period` after its job has started.
--
-- The record is one sorted set with five sections. A member begins with its section's letter, and
-- its score is the section's offset plus a time in Unix milliseconds:
--
--   p  a place, and when it lapses
--   c  a contender, which is first in line on its instance, and its priority
--   l  a job in line, and since when it has been held
--   e  a job in line, and by when it is expected to ask again
--   t  the latest turns, which are places that were given up while jobs were in line
--
-- Only contenders have a right to a free place. The rest of the line may be waiting in the broker,
-- and serves to tell each job when to come back. record.py has the same rules, and their meaning.

local SPAN = 1e13
local OFFSET = {p = 0, c = SPAN, l = 2 * SPAN, e = 3 * SPAN, t = 4 * SPAN}
local TURNS, LAPSES_PER_CALL, KEEP_IN_LINE = 32, 20, 15 * 60 * 1000

local function count(key, section, before)
  return redis.call('ZCOUNT', key, OFFSET[section], OFFSET[section] + (before or SPAN) - 1)
end

local function list(key, section, before, most)
  local low = OFFSET[section]
  return redis.call('ZRANGEBYSCORE', key, low, low + before - 1, 'LIMIT', 0, most)
end

local function time_at(key, rank)
  return redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2] % SPAN
end

local function put(key, section, id, time)
  redis.call('ZADD', key, OFFSET[section] + time, section .. id)
end

local function keep(key, section, id, duration)
  put(key, section, id, now + duration)
  if redis.call('PTTL', key) < duration then redis.call('PEXPIRE', key, duration) end
end

local function leave_line(key, job)
  redis.call('ZREM', key, 'c' .. job, 'l' .. job, 'e' .. job)
end

local function prune(key)
  redis.call('ZREMRANGEBYSCORE', key, 0, now)
  for _, member in ipairs(list(key, 'e', now, LAPSES_PER_CALL)) do
    leave_line(key, string.sub(member, 2))
  end
end

local function time_until_free(key, rank, period)
  local left = time_at(key, rank) - now
  return period > 0 and math.min(left, period) or left
end

local function time_for_turns(key, turns, amount, period, taken)
  if turns <= 0 then return 0 end
  if period > 0 then
    local rounds, rank = math.floor(turns / amount), turns % amount + taken - amount
    return rounds * period + (rank < 0 and 0 or time_until_free(key, rank, period))
  end
  local known = count(key, 't')
  return known == 0 and -1 or math.floor(turns * (now - time_at(key, -known)) / known)
end

local verbs = {}

function verbs.take(
  key, place, job, amount, period, lease, held_since, priority, contends, skips_ahead, front
)
  prune(key)
  redis.call('ZREM', key, 'p' .. place, 'c' .. job)
  local taken = count(key, 'p')
  local free, ahead = amount - taken, count(key, 'c', priority)
  if free > ahead or (free > 0 and skips_ahead == 1) then
    if free <= ahead then redis.call('ZREM', key, unpack(list(key, 'c', SPAN, ahead))) end
    keep(key, 'p', place, lease + period)
    leave_line(key, job)
    return {1, free - 1, 0, 0, 0}
  end
  keep(key, 'e', job, KEEP_IN_LINE)
  put(key, 'l', job, held_since)
  if contends == 1 then put(key, 'c', job, priority) end
  local behind = redis.call('ZRANK', key, 'l' .. job) - taken - count(key, 'c') - front
  if behind > 0 and period == 0 then
    behind = math.floor((behind + count(key, 'l') - 1 - front) / 2)
  end
  local free_in = free > 0 and 0 or time_until_free(key, taken - amount, period)
  return {0, math.max(free, 0), free_in, behind, time_for_turns(key, behind, amount, period, taken)}
end

function verbs.keep(key, place, duration, priority)
  keep(key, 'p', place, duration)
  return {count(key, 'c', priority or 0)}
end

function verbs.release(key, place)
  if redis.call('ZREM', key, 'p' .. place) == 1 then
    if count(key, 'l') == 0 then
      redis.call('ZREMRANGEBYSCORE', key, OFFSET.t, '+inf')
    else
      put(key, 't', place, now)
      if count(key, 't') > TURNS then redis.call('ZREM', key, list(key, 't', SPAN, 1)[1]) end
    end
    if count(key, 'c') > 0 then announce(key) end
  end
  return {}
end

function verbs.step_back(key, job, duration, held_since)
  redis.call('ZREM', key, 'c' .. job)
  if held_since then put(key, 'l', job, held_since) end
  if redis.call('ZSCORE', key, 'l' .. job) then keep(key, 'e', job, duration) end
  return {}
end

function verbs.find(key, job)
  local score = redis.call('ZSCORE', key, 'l' .. job)
  return score and {score % SPAN} or {}
end

function verbs.leave(key, job)
  leave_line(key, job)
  return {}
end

return function(key, verb, ...) return verbs[verb](key, ...) end
