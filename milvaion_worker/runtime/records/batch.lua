-- Applies a batch of calls to records. The line below that names KINDS is replaced with one
-- function for each kind, which can use `now` and `announce`.
--
-- ARGV: the channel for announcements, the caller, then for each key a JSON array of its kind and
-- its arguments. The answer is {the time, a reply for each key}. A call that Redis refuses fails
-- alone, and its reply is the reason as text.

local channel, caller = ARGV[1], ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Without the right to publish, the other instances notice the change later.
local function announce(key)
  redis.pcall('PUBLISH', channel, caller .. ' ' .. string.match(key, '[^:]*$'))
end

local kinds = {}
-- KINDS

local replies = {}
for index, key in ipairs(KEYS) do
  local call = cjson.decode(ARGV[2 + index])
  local is_done, reply = pcall(kinds[call[1]], key, unpack(call, 2))
  replies[index] = is_done and reply or type(reply) == 'table' and reply.err or tostring(reply)
  -- A record that was emptied in mid-resharding is now on another node, where the client resends.
  if not is_done and string.find(replies[index], 'non local key') then error(reply) end
end
return {now, replies}
