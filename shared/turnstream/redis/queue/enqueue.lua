-- Offer a turn to the workers. Returns the length of its queue, and 1 if the follower will get
-- every entry. It will not if the rescuer was here first and the turn has begun.
local _, agent, turn, owner, job, handicap, follower, follower_ttl = unpack(ARGV)

local in_time = follower ~= "" and redis.call("EXISTS", prefix .. "log:" .. turn) == 0
if in_time then add_follower(turn, follower, follower_ttl) end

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
return { redis.call("ZCARD", prefix .. "queue:" .. agent), in_time and 1 or 0 }
