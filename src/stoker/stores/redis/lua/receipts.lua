-- Doing a call exactly once. ARGV ends with its sender, its number, and how long to remember them.

local sender, number, life = unpack(ARGV, #ARGV - 2)
local receipt = prefix .. 'receipt:' .. sender
number = tonumber(number)

local last = call('GET', receipt)
if last then
  local last_number, answer = cmsgpack.unpack(last)
  -- A lower number is a try that was held up on its way, and whose caller has moved on.
  if number <= last_number then return answer end
end

local function keep_answer(answer)
  call('SET', receipt, cmsgpack.pack(number, answer), 'EX', life)
end
