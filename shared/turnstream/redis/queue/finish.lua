-- Give up a lease. The job goes back to the front of its lane if it is to run again.
local _, worker, agent, turn, again = unpack(ARGV)

local state = prefix .. "job:" .. turn
local holder, asked_again = unpack(redis.call("HMGET", state, "worker", "again"))
if holder ~= worker then return end

local job, owner = redis.call("GET", "arq:job:" .. turn), owner_of(turn)
remove(agent, turn)
redis.call("DEL", prefix .. "cancel:" .. turn)
if job and (again == "1" or asked_again) then
  create(turn, owner, job)
  offer(agent, turn, owner, 0)
end
