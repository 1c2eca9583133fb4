-- Goes before every queue script.
--
--   arq:job:TURN   the job, as arq reads it
--   job:TURN       a hash of
--                    owner    the owner's tag
--                    since    when it began to wait for a worker
--                    worker   who holds its lease
--                    again    it was enqueued while leased, so finishing it queues it again
--                    remade   its worker made it again after Redis had lost it
--                    alone    see alone.lua
--   queue:AGENT    turns that wait for a worker, lowest score first
--   lane:OWNER:AGENT   one owner's part of that queue. OWNER is a tag, not a name.
--   rota:AGENT     the owners who have a lane, the next to be served first
--   leases:AGENT   turns that a worker has, scored by when the lease lapses
--   wake:AGENT     a list that idle workers block on
--   cancel:TURN    the turn was told to stop
--   pulse          exists while workers keep calling
--   grace          exists for a moment after the pulse came back, and holds takeovers off
--   watched        since when the rescuer has run without a break
local prefix = ARGV[1]
local LEASE_MS, JOB_TTL_MS = 4000, 86400000
-- An owner who had nothing waiting goes before all who have been served within this time.
local HEAD_START_US = 60000000
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local now_us = 1e6 * time[1] + time[2]

local function add(set, score, turn)
  redis.call("ZADD", set, string.format("%.0f", score), turn)
  redis.call("PEXPIRE", set, JOB_TTL_MS)
end

local function create(turn, owner, job)
  redis.call("SET", "arq:job:" .. turn, job, "PX", JOB_TTL_MS)
  redis.call("HSET", prefix .. "job:" .. turn, "owner", owner, "since", string.format("%.0f", now))
  redis.call("PEXPIRE", prefix .. "job:" .. turn, JOB_TTL_MS)
end

local function wake(agent)
  local list = prefix .. "wake:" .. agent
  redis.call("LPUSH", list, 1)
  redis.call("LTRIM", list, 0, 15)
  redis.call("PEXPIRE", list, 1000)
end

-- If Redis has lost a turn's owner, the turn uses the lane "-" until the rescuer restores it.
local function owner_of(turn)
  return redis.call("HGET", prefix .. "job:" .. turn, "owner") or "-"
end

local function lane_of(agent, owner)
  return prefix .. "lane:" .. owner .. ":" .. agent
end

local function join_rota(agent, owner)
  local rota = prefix .. "rota:" .. agent
  redis.call("ZADD", rota, "NX", string.format("%.0f", now_us - HEAD_START_US), owner)
  redis.call("PEXPIRE", rota, JOB_TTL_MS)
end

local function offer(agent, turn, owner, score)
  add(prefix .. "queue:" .. agent, score, turn)
  add(lane_of(agent, owner), score, turn)
  join_rota(agent, owner)
  wake(agent)
end

-- Returns 1 if the turn was waiting, else 0.
local function dequeue(agent, turn)
  if redis.call("ZREM", prefix .. "queue:" .. agent, turn) == 0 then return 0 end
  local owner = owner_of(turn)
  local lane = lane_of(agent, owner)
  redis.call("ZREM", lane, turn)
  if redis.call("EXISTS", lane) == 0 then redis.call("ZREM", prefix .. "rota:" .. agent, owner) end
  return 1
end

local function remove(agent, turn)
  dequeue(agent, turn)
  redis.call("ZREM", prefix .. "leases:" .. agent, turn)
  redis.call("DEL", "arq:job:" .. turn, "arq:retry:" .. turn, prefix .. "job:" .. turn)
end

local function lease_end(agent, turn)
  return tonumber(redis.call("ZSCORE", prefix .. "leases:" .. agent, turn))
end

-- Workers call this several times a second. A gap means that none could reach Redis, so their
-- leases lapsed through no fault of theirs: they get time to renew before anyone takes over.
local function pulse()
  if not redis.call("SET", prefix .. "pulse", 1, "PX", 1500, "GET") then
    redis.call("SET", prefix .. "grace", 1, "PX", 3000)
  end
end
