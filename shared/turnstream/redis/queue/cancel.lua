-- Tell a turn's worker to stop, or withdraw the job if no worker has it.
-- Returns 0 if its lease has lapsed. No lease at all proves nothing, since Redis may have lost it.
local _, agent, turn = unpack(ARGV)

redis.call("PUBLISH", prefix .. "cancel", turn)
local lapses = lease_end(agent, turn)
if lapses then
  -- For a worker that misses the message: it looks for this key when it renews.
  redis.call("SET", prefix .. "cancel:" .. turn, 1, "PX", 2 * LEASE_MS)
else
  remove(agent, turn)
end
return lapses and lapses <= now and 0 or 1
