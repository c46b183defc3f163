-- Doing a call exactly once. ARGV ends with its sender, its number, how long to remember them, and how
-- often it was sent before.

local sender, number, life, tries = unpack(ARGV, #ARGV - 3)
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

-- A server that is short of memory may have evicted the receipt, so a repeat also skips the rows that exist.
local function was_added(id)
  return tries ~= '0' and call('HEXISTS', BODIES, id) == 1
end

local function skip_added(batches, skip)
  if tries == '0' then return skip end
  for _, batch in ipairs(batches) do
    for _, id in ipairs(batch.bodies and batch.ids or {}) do
      if was_added(id) then skip[id] = true end
    end
  end
  return skip
end
