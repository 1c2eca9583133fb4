-- Goes before each script that lets a replica follow a turn.
--
--   followed:TURN    the channels that get its entries, each ended by a space. It is a string
--                    and not a set, so that one MGET serves all the turns of a flush.
local function add_follower(turn, follower, ttl)
  local key = ARGV[1] .. "followed:" .. turn
  local known = redis.call("GET", key) or ""
  if not string.find(known, follower, 1, true) then known = known .. follower .. " " end
  redis.call("SET", key, known, "PX", ttl)
end
