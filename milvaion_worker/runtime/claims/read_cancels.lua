-- Reads one page of saved cancels: the first of those whose score is above a given one.
--
-- It searches by rank, since ZRANGE takes scores only from Redis 6.2, and a user's permissions may
-- list only the commands of the other scripts.
--
-- ARGV: that score, and the size of a page.
-- The answer is {the ids with spaces between them, the score of the last}.

local key, after = KEYS[1], tonumber(ARGV[1])

local function score_at(rank)
  return redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2]
end

if (tonumber(score_at(-1)) or after) <= after then return {'', ARGV[1]} end

local first, beyond = 0, 2 ^ 24
while first < beyond do
  local middle = math.floor((first + beyond) / 2)
  local score = tonumber(score_at(middle))
  if score and score <= after then first = middle + 1 else beyond = middle end
end

local last = first + ARGV[2] - 1
local last_score = score_at(last) or score_at(-1)
while score_at(last + 1) == last_score do last = last + 1 end -- The next page would skip a tie.
return {table.concat(redis.call('ZRANGE', key, first, last), ' '), last_score}
