-- Goes before each script that lets a replica follow a turn.
--
--   followed:TURN    the channels that get its entries, each ended by a space. It is a string
--                    and not a set, so that one MGET serves all the turns of a flush.
local function add_subscriber(turn, subscriber, ttl)
  local key = ARGV[1] .. "followed:" .. turn
  local known = redis.call("GET", key) or ""
  if not string.find(known, subscriber, 1, true) then known = known .. subscriber .. " " end
  redis.call("SET", key, known, "PX", ttl)
end
