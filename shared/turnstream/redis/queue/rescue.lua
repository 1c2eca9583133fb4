-- Make sure that each runnable turn has a job. `jobs` has a line for each: 1 if a worker had
-- started it, agent, turn, owner, job. Returns those that have had no worker for `patience` ms.
local _, jobs, patience = unpack(ARGV)

-- During an outage or an upgrade no worker can take a turn. So a turn's wait counts only from when
-- the rescuer last began to run without a break.
local watch = prefix .. "watched"
redis.call("SET", watch, string.format("%.0f", now), "NX")
redis.call("PEXPIRE", watch, 2 * LEASE_MS)
local watched_since = tonumber(redis.call("GET", watch))

-- Workers find a waiting turn only through its lane and the rota, and Redis may have lost either.
local on_rota = {}
local function keep_in_lane(agent, turn, owner, score)
  local lane = lane_of(agent, owner)
  if not redis.call("ZSCORE", lane, turn) then
    dequeue(agent, turn)
    offer(agent, turn, owner, tonumber(score))
  elseif not on_rota[lane] then
    join_rota(agent, owner)
  end
  on_rota[lane] = true
end

local LINE = "(%d) ([^ ]+) ([^ ]+) ([^ ]+) ([^\n]+)\n"
local abandoned = {}
for started, agent, turn, owner, job in string.gmatch(jobs, LINE) do
  local state, since = prefix .. "job:" .. turn, lease_end(agent, turn)
  local score = not since and redis.call("ZSCORE", prefix .. "queue:" .. agent, turn)
  local known_owner, queued_at = unpack(redis.call("HMGET", state, "owner", "since"))
  if score then
    since = tonumber(queued_at)
    keep_in_lane(agent, turn, owner, score)
  end
  if queued_at and known_owner ~= owner then redis.call("HSET", state, "owner", owner) end
  if not since then
    create(turn, owner, job)
    if started == "1" then
      -- Its worker may be alive, and will adopt this lease when it next renews.
      add(prefix .. "leases:" .. agent, now + 2 * LEASE_MS, turn)
    else
      offer(agent, turn, owner, now)
    end
  elseif now - math.max(since, watched_since) > tonumber(patience) then
    remove(agent, turn)
    abandoned[#abandoned + 1] = turn
  end
end
return abandoned
