-- The record of one idempotency key, as a hash: `owner` is a run's id, and `completed` is 0 or 1.
-- record.py has the same rules, and their reasons.

return function(key, verb, run, lifetime)
  local found = redis.call('HMGET', key, 'owner', 'completed')
  local owner, completed = found[1] or '', tonumber(found[2]) or 0
  if completed == 0 then
    if verb == 'complete' or (verb == 'acquire' and (owner == '' or owner == run)) then
      owner, completed = run, verb == 'complete' and 1 or 0
      redis.call('HSET', key, 'owner', owner, 'completed', completed)
      redis.call('PEXPIRE', key, lifetime)
    elseif verb == 'release' and owner == run then
      owner = ''
      redis.call('DEL', key)
    end
  end
  return {owner, completed}
end
