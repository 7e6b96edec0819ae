-- The record of one run's checkpoint, which is a hash:
--
--   token   the fencing token of the attempt that owns the record
--   serial  how many values that attempt has had
--   value   the checkpoint's JSON, or "" if there is none
--
-- `read` gives out a token that is above all earlier ones, and writes nothing, so that it does no
-- harm if it arrives late. `save` is refused if the record has a higher token. `discard` removes the
-- value, and can leave a higher token for a while. record.py has the same rules.

local function load(key)
  local record = redis.call('HMGET', key, 'token', 'serial', 'value')
  return tonumber(record[1]) or 0, tonumber(record[2]) or 0, record[3] or ''
end

local function store(key, token, serial, value, duration)
  redis.call('HSET', key, 'token', token, 'serial', serial, 'value', value)
  redis.call('PEXPIRE', key, duration)
end

local verbs = {}

function verbs.read(key)
  local owner, _, value = load(key)
  return {math.max(now, owner + 1), value}
end

function verbs.save(key, token, serial, value, duration)
  local owner, newest = load(key)
  if token < owner then return {0} end
  if token > owner or serial >= newest then store(key, token, serial, value, duration) end
  return {1}
end

function verbs.discard(key, duration)
  local owner = load(key)
  if owner > 0 and duration > 0 then
    store(key, math.max(now, owner + 1), 0, '', duration)
  else
    redis.call('DEL', key)
  end
  return {}
end

return function(key, verb, ...) return verbs[verb](key, ...) end
