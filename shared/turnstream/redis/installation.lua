-- Record which database uses this key prefix, so that two installations cannot share one. `mark`
-- identifies the database. If another holds the prefix, returns that one's mark and description.
local prefix, mark, description, ttl = unpack(ARGV)

local key = prefix .. "installation"
local holder, described = string.match(redis.call("GET", key) or "", "^([^\n]*)\n(.*)$")
if holder and holder ~= mark then return { holder, described } end
redis.call("SET", key, mark .. "\n" .. description, "PX", ttl)
