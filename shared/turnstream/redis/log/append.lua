-- Append entries to their turns' logs, and publish to each replica those that it follows.
-- `text` has a line for each entry, which starts with its turn and its id, ATTEMPT-NUMBER.
-- Returns the turns whose logs did not end where the writer expected.
local prefix, text, closing_id, open_ttl, closed_ttl = unpack(ARGV)

local logs, subscribers_of = prefix .. "log:", prefix .. "followed:"
local find, sub, try = string.find, string.sub, redis.pcall
local refused, verdict = {}, {}

-- The id that an entry was given, or false if the log cannot take it. Any other error, such as a
-- full memory, says nothing about this log and fails the whole call.
local function given_id(reply)
  if type(reply) ~= "table" then return reply end
  local cause = tostring(reply.err)
  if find(cause, "equal or smaller") or find(cause, "WRONGTYPE") then return false end
  error(reply)
end

local function append(turn, id, attempt, line)
  local log = logs .. turn
  if id == attempt .. "0" then
    -- An erased log must not come back. Its closing entry is still published, to end its viewers.
    if redis.call("EXISTS", prefix .. "erased:" .. turn) == 1 then return id == closing_id end
    -- Number 0 opens an attempt or closes the turn. XADD refuses it if the log has a later id.
    if not given_id(try("XADD", log, id, "e", line)) then return false end
    redis.call("PEXPIRE", log, id == closing_id and closed_ttl or open_ttl)
    return true
  end
  -- Redis gives the entry the next number in its attempt. If that is not the writer's number, the
  -- log has lost or gained entries. With an explicit id, XADD would accept such a gap.
  local given = try("XADD", log, "NOMKSTREAM", attempt .. "*", "e", line)
  if given == id then return true end
  if given_id(given) then redis.call("XDEL", log, given) end
  return false
end

-- `keys` has the subscribers' key for each line. Lines with the same subscribers go in one message.
local function publish(lines, keys)
  local batches = {}
  for index, subscribers in ipairs(redis.call("MGET", unpack(keys))) do
    local batch = batches[subscribers]
    if batch then batch[#batch + 1] = lines[index] else batches[subscribers] = { lines[index] } end
  end
  for subscribers, batch in pairs(batches) do
    for subscriber in string.gmatch(subscribers or "", "%S+") do
      redis.call("PUBLISH", prefix .. subscriber, table.concat(batch))
    end
  end
end

local MOST_KEYS = 1000 -- `unpack` has a limit
local at, closed = 1, {}
while at < #text do
  local lines, keys, count = {}, {}, 0
  while at < #text and count < MOST_KEYS do
    local _, id_end, turn, id, attempt = find(text, "^([^ ]+) ((%d+%-)%d+)", at)
    local line = sub(text, at, (find(text, "\n", id_end, true)))
    at = at + #line
    -- After a refusal the turn's later entries are skipped, but for its closing one. That reports
    -- what SQL has committed, so it is true even if entries before it are missing.
    if id == closing_id or not refused[turn] then
      if append(turn, id, attempt, line) then
        count = count + 1
        lines[count], keys[count] = line, subscribers_of .. turn
        if id == closing_id then closed[#closed + 1] = keys[count] end
      else
        refused[turn] = true
        verdict[#verdict + 1] = turn
      end
    end
  end
  if count > 0 then publish(lines, keys) end
end

for _, key in ipairs(closed) do redis.call("DEL", key) end
return verdict
