-- Goes before each script that reads a log.

-- Some entries of a turn's log, or nil if its key holds something that is not a stream. Callers
-- report such a key as a closed log, which makes the reader ask the database.
local function range(command, turn, from, to, count)
  local entries = redis.pcall(command, ARGV[1] .. "log:" .. turn, from, to, "COUNT", count)
  if not entries.err then return entries end
  if not string.find(tostring(entries.err), "WRONGTYPE", 1, true) then error(entries) end
end
