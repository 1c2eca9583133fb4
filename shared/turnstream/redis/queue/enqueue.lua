-- Offer a turn to the workers. Returns the length of its queue.
local _, agent, turn, owner, job, handicap = unpack(ARGV)

if lease_end(agent, turn) and redis.call("HEXISTS", prefix .. "job:" .. turn, "worker") == 1 then
  -- A worker holds the job, and may have read the turn's row just before it became runnable.
  -- Have finish.lua queue the job again.
  redis.call("HSET", prefix .. "job:" .. turn, "again", 1)
  redis.call("PEXPIRE", prefix .. "job:" .. turn, JOB_TTL_MS)
else
  -- Drop a lease that has no worker. The rescuer makes one for a turn that it saw running, and
  -- the turn would wait for it to lapse.
  redis.call("ZREM", prefix .. "leases:" .. agent, turn)
  dequeue(agent, turn)
  create(turn, owner, job)
  offer(agent, turn, owner, now + handicap)
end
return redis.call("ZCARD", prefix .. "queue:" .. agent)
