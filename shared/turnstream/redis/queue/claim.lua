-- Lease up to `batch` jobs: those whose lease has lapsed, and those that wait, one of each owner's
-- in turn. The worker has `free` slots. `held` has an "OWNER=SLOTS" for each owner that it serves.
-- `round` counts its calls. Returns each job's agent, turn and owner, and 1 if its lease had lapsed.
local _, worker, agents, batch, free, reserve, held, round = unpack(ARGV)
batch, free, reserve, round = tonumber(batch), tonumber(free), tonumber(reserve), tonumber(round)
pulse()

-- Spread a dead worker's turns over several workers: each call takes this share of them and wakes
-- the next worker. If one took them all and crashed too, all would be suspects on one worker.
local LAPSED_SHARE = 0.25
-- How many lapsed leases, and how many owners, one call looks at for each agent.
local PAGE = 64

local claimed, left_over, slots = {}, {}, {}

-- Whether this owner may have one more slot. runtime/shares.py explains the rule.
local function has_room(owner)
  if not slots[owner] then
    local _, at = string.find(held, owner .. "=", 1, true)
    slots[owner] = at and tonumber(string.match(held, "%d+", at)) or 0
  end
  return #claimed < batch and free - #claimed > math.min(slots[owner], reserve)
end

local function lease(agent, turn, owner, lapsed)
  add(prefix .. "leases:" .. agent, now + LEASE_MS, turn)
  redis.call("HSET", prefix .. "job:" .. turn, "worker", worker)
  redis.call("PEXPIRE", prefix .. "job:" .. turn, JOB_TTL_MS)
  slots[owner] = slots[owner] + 1
  claimed[#claimed + 1] = { agent, turn, owner, lapsed }
end

local function take_lapsed()
  if redis.call("EXISTS", prefix .. "grace") == 1 then return end
  for agent in string.gmatch(agents, "[^ ]+") do
    local leases, latest = prefix .. "leases:" .. agent, string.format("%.0f", now)
    local count, before = redis.call("ZCOUNT", leases, "-inf", latest), #claimed
    if count > 0 then
      -- Each round looks at another page. The first may be full of turns whose owner has no room,
      -- and the turns behind them would never be seen.
      local skip = string.format("%.0f", PAGE * (math.floor(round / 2) % math.ceil(count / PAGE)))
      local most = before + math.ceil(LAPSED_SHARE * math.min(count, batch))
      local page = redis.call("ZRANGEBYSCORE", leases, "-inf", latest, "LIMIT", skip, PAGE)
      for _, turn in ipairs(page) do
        if #claimed >= most then break end
        local owner = owner_of(turn)
        if has_room(owner) then lease(agent, turn, owner, 1 - dequeue(agent, turn)) end
      end
      if #claimed - before < count then left_over[agent] = true end
    end
  end
end

-- Lease the first turn in an owner's lane, and send that owner to the end of the rota. An owner
-- with no room goes there too, so that those behind come into the page that a call looks at.
-- Returns whether this call may serve the owner again.
local function serve(agent, owner)
  local lane, allowed = lane_of(agent, owner), has_room(owner)
  if allowed then
    local turn = redis.call("ZPOPMIN", lane)[1]
    if turn and redis.call("ZREM", prefix .. "queue:" .. agent, turn) == 1 then
      lease(agent, turn, owner, 0)
    end
  else
    left_over[agent] = true
  end
  if redis.call("EXISTS", lane) == 0 then
    redis.call("ZREM", prefix .. "rota:" .. agent, owner)
    return false
  end
  add(prefix .. "rota:" .. agent, now_us + #claimed, owner)
  return allowed
end

-- If Redis has lost a lane, its turns are still in the queue, but no worker would find them. Put
-- those at the front back in their lanes now. The rescuer does the rest later.
local function restore_lanes(agent)
  local front = redis.call("ZRANGE", prefix .. "queue:" .. agent, 0, batch - 1, "WITHSCORES")
  for index = 1, #front, 2 do
    local turn, owner = front[index], owner_of(front[index])
    if redis.call("ZSCORE", lane_of(agent, owner), turn) then return end
    offer(agent, turn, owner, tonumber(front[index + 1]))
  end
end

local function take_waiting()
  local lanes = {}
  for agent in string.gmatch(agents, "[^ ]+") do
    restore_lanes(agent)
    local rota = redis.call("ZRANGE", prefix .. "rota:" .. agent, 0, PAGE - 1, "WITHSCORES")
    for index = 1, #rota, 2 do
      lanes[#lanes + 1] = { agent = agent, owner = rota[index], rank = tonumber(rota[index + 1]) }
    end
  end
  table.sort(lanes, function(a, b) return a.rank < b.rank end)
  local index = 1
  while lanes[index] and #claimed < batch do
    if serve(lanes[index].agent, lanes[index].owner) then lanes[#lanes + 1] = lanes[index] end
    index = index + 1
  end
end

-- Lapsed and waiting jobs go first in turn, so that neither kind always gets a last free slot.
if round % 2 == 0 then
  take_lapsed()
  take_waiting()
else
  take_waiting()
  take_lapsed()
end

if #claimed < batch then
  -- This worker took all that it could, so drop the wake-ups that would send others to an empty
  -- queue. Below, one is put back for each agent that has jobs left.
  for agent in string.gmatch(agents, "[^ ]+") do redis.call("DEL", prefix .. "wake:" .. agent) end
end
for agent in pairs(left_over) do wake(agent) end
return claimed
