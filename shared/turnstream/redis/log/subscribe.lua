-- Have these turns' entries published to the subscriber, if any. Returns the last id of each log.
local _, turns, closing_id, subscriber, ttl = unpack(ARGV)

local tails = {}
for turn in string.gmatch(turns, "%S+") do
  local entries = range("XREVRANGE", turn, "+", "-", 1)
  local tail = not entries and closing_id or entries[1] and entries[1][1] or "0-0"
  tails[#tails + 1] = tail
  if subscriber ~= "" and tail ~= closing_id then add_subscriber(turn, subscriber, ttl) end
end
return tails
