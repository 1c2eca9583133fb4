-- Take or keep the prefix for one database. If another has it, returns its mark and description.
local prefix, mark, description, ttl = unpack(ARGV)

local key = prefix .. "installation"
local holder, described = string.match(redis.call("GET", key) or "", "^([^\n]*)\n(.*)$")
if holder and holder ~= mark then return { holder, described } end
redis.call("SET", key, mark .. "\n" .. description, "PX", ttl)
