-- Read a page of a log, and have later entries published to the subscriber, if one is named.
-- Returns the page's lines, the last id that it looked at, and 1 if the page was full.
local _, turn, start, closing_id, subscriber, ttl = unpack(ARGV)

local PAGE_BYTES, MOST_IN_A_STEP = 65536, 100
local sub = string.sub
local lines, last, bytes, largest, step = {}, "0-0", 0, 1, 2
while bytes < PAGE_BYTES do
  local entries = range("XRANGE", turn, start, "+", step)
  if not entries then return { "", closing_id, 0 } end
  for _, entry in ipairs(entries) do
    last = entry[1]
    local line, head = entry[2][2], turn .. " " .. last .. " "
    -- Skip an entry whose line names another turn or id. The reader sees a gap, and repairs it.
    if sub(line, 1, #head) == head and sub(line, -1) == "\n" then lines[#lines + 1] = line end
    bytes, largest = bytes + #line + 1, math.max(largest, #line)
    if bytes >= PAGE_BYTES then break end
  end
  if #entries < step and bytes < PAGE_BYTES then break end
  -- Every other turn waits while this runs, so fetch no more large entries than the page needs.
  start, step = "(" .. last, math.min(MOST_IN_A_STEP, math.ceil((PAGE_BYTES - bytes) / largest))
end

local closed = last == closing_id
local full = bytes >= PAGE_BYTES and not closed
if subscriber ~= "" and not full and not closed then add_subscriber(turn, subscriber, ttl) end
return { table.concat(lines), last, full and 1 or 0 }
