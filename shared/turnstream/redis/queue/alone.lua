-- Set a job's `alone` field. A job that is gone stays gone, or its hash would never expire.
local prefix, turn, crashes = unpack(ARGV)

local state = prefix .. "job:" .. turn
if redis.call("EXISTS", state) == 1 then redis.call("HSET", state, "alone", crashes) end
