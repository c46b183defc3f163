-- Apply the steps whose conditions hold, exactly once, and return 1 or 0 for each. The rows of all steps
-- come in shared batches, and a plain add is batches without steps. ARGV ends with the receipt.

local function release(tag, count, overlay)
  local parked, lanes = call('ZPOPMIN', prefix .. 'parked:' .. tag, count), {}
  for i = 1, #parked, 2 do
    local rank, id = sub(parked[i], 1, 20), sub(parked[i], 21, 46)
    local run_at, lane = sub(parked[i], 47, 62), sub(parked[i], 63)
    call('HSET', STATES, id, overlay .. (call('HGET', STATES, id) or ''))
    for field, member in pairs({ id = id, place = rank .. id }) do
      call('ZREM', index(field, BLOCKED, lane), member)
      call('ZADD', index(field, DELAYED, lane), '0', member)
    end
    call('ZADD', index('run_at', DELAYED, lane), '0', run_at .. id .. ' ' .. rank)
    lanes[lane] = (lanes[lane] or 0) + 1
  end
  for lane, released in pairs(lanes) do
    promote(lane, released)
    hint(lane)
  end
end

local function holds(step, stale)
  for _, id in ipairs(step.moved) do
    if stale[id] then return false end
  end
  for key, value in pairs(step.expect) do
    if read_records({ key })[1] ~= (value and ARGV[value]) then return false end
  end
  return true
end

local sender, number, life = unpack(ARGV, #ARGV - 2)
local receipt = prefix .. 'receipt:' .. sender
number = tonumber(number)
local last = call('GET', receipt)
if last then
  local last_number, answer = cmsgpack.unpack(last)
  -- A lower number is a try that was held up on its way, and whose caller has moved on.
  if number <= last_number then return answer end
end

local skip, answer, steps = stale_ids(request.batches), {}, {}
for i, step in ipairs(request.steps or {}) do
  if holds(step, skip) then
    answer[i], steps[#steps + 1] = 1, step
  else
    answer[i] = 0
    for _, id in ipairs(step.moved) do skip[id] = true end
    for _, id in ipairs(step.added) do skip[id] = true end
  end
end
call('SET', receipt, cmsgpack.pack(number, answer), 'EX', life)

apply(request.batches, skip)
local has_deleted = false
for _, step in ipairs(steps) do
  for _, write in ipairs(step.writes) do
    local key, value, expires_at = unpack(write)
    if value then write_record(key, ARGV[value], expires_at) else delete_records({ key }) end
    has_deleted = has_deleted or not value
  end
  for _, each in ipairs(step.releases) do release(each[1], each[2], ARGV[each[3]]) end
end
if has_deleted then hint() end
return answer
