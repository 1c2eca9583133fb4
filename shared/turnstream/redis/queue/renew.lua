-- Extend a worker's leases and its turns' logs. `jobs` has a line for each, as `job_line` makes it.
-- Returns the turns that were told to stop, and those whose lease was not this worker's.
local _, worker, jobs, open_ttl, closed_ttl = unpack(ARGV)
closed_ttl = tonumber(closed_ttl)
pulse()

-- Every stream waits while this runs, so a log is extended only every ten seconds.
local lapses, extend_below = string.format("%.0f", now + LEASE_MS), open_ttl - 10000
local stopped, doubtful, leases = {}, {}, {}
for agent, turn, owner, job in string.gmatch(jobs, "([^ ]+) ([^ ]+) ([^ ]+) ([^\n]+)\n") do
  local holder = redis.call("HGET", prefix .. "job:" .. turn, "worker")
  if holder ~= worker then doubtful[#doubtful + 1] = turn end
  if not holder or (holder ~= worker and (lease_end(agent, turn) or 0) <= now) then
    -- Redis has lost the job, or at least this worker's claim.
    holder = worker
    dequeue(agent, turn)
    create(turn, owner, job)
    redis.call("HSET", prefix .. "job:" .. turn, "worker", worker, "remade", 1)
  end
  if holder == worker then
    leases[agent] = prefix .. "leases:" .. agent
    redis.call("ZADD", leases[agent], lapses, turn)
    -- A log with no more than `closed_ttl` left has just been closed, and must expire on time.
    local left = redis.call("PTTL", prefix .. "log:" .. turn)
    if left > closed_ttl and left < extend_below then
      redis.call("PEXPIRE", prefix .. "job:" .. turn, JOB_TTL_MS)
      redis.call("PEXPIRE", prefix .. "log:" .. turn, open_ttl)
      redis.call("PEXPIRE", prefix .. "followed:" .. turn, open_ttl)
    end
  end
  if redis.call("EXISTS", prefix .. "cancel:" .. turn) == 1 then stopped[#stopped + 1] = turn end
end
for _, set in pairs(leases) do redis.call("PEXPIRE", set, JOB_TTL_MS) end
return { stopped, doubtful }
