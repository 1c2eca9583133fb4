-- Delete these turns' logs. A turn that had a log or has a job may still have a writer, so it gets
-- a mark that keeps `append.lua` from starting its log again.
local prefix, turns, ttl = unpack(ARGV)

for turn in string.gmatch(turns, "%S+") do
  local had_log = redis.call("UNLINK", prefix .. "log:" .. turn) == 1
  if had_log or redis.call("EXISTS", prefix .. "job:" .. turn) == 1 then
    redis.call("SET", prefix .. "erased:" .. turn, 1, "PX", ttl)
  end
end
