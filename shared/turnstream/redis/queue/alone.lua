-- Record that a turn with this many crashes is the only suspect on its worker (see suspects.py).
-- If the job is gone, HSET would make a hash that never expires, so nothing is written.
local prefix, turn, crashes = unpack(ARGV)

local state = prefix .. "job:" .. turn
if redis.call("EXISTS", state) == 1 then redis.call("HSET", state, "alone", crashes) end
