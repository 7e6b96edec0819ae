-- Applies a batch of requests to claim records, one hash for each message:
--
--   owner    the instance that has it, "done" once it is dealt with, or "" after a release
--   until    when the claim lapses, in Unix milliseconds by Redis's own clock
--   risk     whether a lapse now means that it crashed its worker: 0 no, 1 perhaps, 2 surely
--   crashes  how many lapses have counted against it
--
-- The verbs: `take` and `renew` claim a message unless it is done or another's lease is live, and
-- only `take` counts a lapse as a crash. `reclaim` also claims one that is done, and `check` writes
-- nothing. `finish` marks it as done unless another has it, and `overrule` even then.
-- `finish_briefly` leaves a mark only for a copy that is due at the same time. `forget` deletes our
-- record, and `release` keeps only its count of crashes. `release_started` leaves a record with no
-- owner, which `release` keeps too. It reads as lapsed, so that the job does not expire.
--
-- ARGV: the caller, its lease in milliseconds, then a verb and a risk for each key.
-- Each answer is {state, milliseconds of the lease left, crashes, the risk that it found}.

local caller, lease = ARGV[1], tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local KEEP_DONE = {overrule = 10 * 60 * 1000, finish = 10 * 60 * 1000, finish_briefly = 30 * 1000}
local KEEP_CRASHES = 60 * 60 * 1000 -- A crashed worker may take minutes to come back.

local function write(key, owner, crashes, risk)
  redis.call('HSET', key, 'owner', owner, 'until', now + lease, 'crashes', crashes, 'risk', risk)
  redis.call('PEXPIRE', key, lease + KEEP_CRASHES)
end

local function apply(key, verb, risk)
  local record = redis.call('HMGET', key, 'owner', 'until', 'crashes', 'risk')
  local owner, left = record[1], (tonumber(record[2]) or 0) - now
  local crashes, risk_found = tonumber(record[3]) or 0, tonumber(record[4]) or 0
  local is_anothers = owner and owner ~= caller and owner ~= ''

  if owner == 'done' then
    if verb ~= 'reclaim' then return {'done', 0, 0, 0} end
    is_anothers = false
  end
  if verb == 'overrule' or (KEEP_DONE[verb] and not is_anothers) then
    redis.call('DEL', key)
    redis.call('HSET', key, 'owner', 'done')
    redis.call('PEXPIRE', key, KEEP_DONE[verb])
  elseif is_anothers and left > 0 then
    return {'taken', left, 0, 0}
  elseif verb == 'check' then
    return {'free', 0, 0, 0}
  elseif verb == 'take' or verb == 'renew' or verb == 'reclaim' then
    if verb ~= 'take' or not is_anothers then risk_found = 0 end
    if risk_found > 0 then crashes = crashes + 1 end
    write(key, caller, crashes, risk)
    local had_owner = is_anothers or owner == ''
    return {had_owner and 'lapsed' or owner == caller and 'ours' or 'new', 0, crashes, risk_found}
  elseif not is_anothers then
    redis.call('DEL', key)
    if verb == 'release_started' or (verb == 'release' and (crashes > 0 or owner == '')) then
      write(key, '', crashes, 0)
    end
  end
  return is_anothers and {'taken', left, 0, 0} or {'ours', 0, 0, 0}
end

local answers = {}
for index, key in ipairs(KEYS) do
  answers[index] = apply(key, ARGV[1 + 2 * index], ARGV[2 + 2 * index])
end
return answers
