-- Count what a worker has added to logs, and drop logs while all together pass the limit.
-- `counts` has a line for each: turn, bytes, and 1 if it still runs. Returns 1 to be called again.
--
--   logs:sizes   turns, scored by their logs' bytes. The member "all" has minus their sum.
--   logs:ages    turns, scored by when their logs may be dropped: at once unless they run
local prefix, counts, limit, open_ttl, closed_ttl = unpack(ARGV)
local sizes, ages = prefix .. "logs:sizes", prefix .. "logs:ages"
local KEY_BYTES, MOST_IN_A_CALL = 1000, 500
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function whole(number) return string.format("%.0f", number) end

local function oldest_before(moment, count)
  return redis.call("ZRANGEBYSCORE", ages, "-inf", whole(moment), "LIMIT", 0, count)
end

local total = -(tonumber(redis.call("ZSCORE", sizes, "all")) or 0)

local function forget(turn)
  total = total - (tonumber(redis.call("ZSCORE", sizes, turn)) or 0)
  redis.call("ZREM", sizes, turn)
  redis.call("ZREM", ages, turn)
end

-- This removes nothing, but counts as a write. With its memory full, Redis lets a script add data
-- only if it has written already, and that is when logs most need to be dropped.
redis.call("ZREM", ages, "all")
-- Stop counting the logs that have expired by themselves.
for _, turn in ipairs(oldest_before(now - closed_ttl, MOST_IN_A_CALL)) do forget(turn) end

local ttl = tonumber(closed_ttl)
for turn, bytes, running in string.gmatch(counts, "(%S+) (%d+) (%d)\n") do
  local lasts = running == "1" and tonumber(open_ttl) or 0
  bytes = bytes + KEY_BYTES * redis.call("ZADD", ages, whole(now + lasts), turn)
  redis.call("ZINCRBY", sizes, whole(bytes), turn)
  total, ttl = total + bytes, math.max(ttl, lasts)
end

local dropped = 0
while total > tonumber(limit) and dropped < MOST_IN_A_CALL do
  local turn = oldest_before(now, 1)[1]
  if turn then
    redis.call("UNLINK", prefix .. "log:" .. turn)
  else
    -- Only running turns are left, so empty the largest. An emptied stream keeps its last id, and
    -- its worker can go on appending.
    turn = redis.call("ZREVRANGEBYSCORE", sizes, "+inf", 0, "LIMIT", 0, 1)[1]
    if not turn or turn == "all" then total = 0 break end
    redis.pcall("XTRIM", prefix .. "log:" .. turn, "MAXLEN", 0)
  end
  forget(turn)
  dropped = dropped + 1
end

redis.call("ZADD", sizes, whole(-total), "all")
for _, key in ipairs({ sizes, ages }) do
  if redis.call("PTTL", key) < ttl then redis.call("PEXPIRE", key, whole(ttl)) end
end
return dropped == MOST_IN_A_CALL and 1 or 0
