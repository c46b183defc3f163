-- Apply a whole request exactly once, or none of it. Returns nothing, or what stood in the way:
-- the stale ids, and the steps whose records were not as expected.

local function release(tag, count, overlay)
  local parked, lanes = call('ZPOPMIN', prefix .. 'parked:' .. tag, count), {}
  for i = 1, #parked, 2 do
    local rank, id = sub(parked[i], 1, 20), sub(parked[i], 21, 46)
    local run_at, lane = sub(parked[i], 47, 62), sub(parked[i], 63)
    call('HSET', STATES, id, overlay .. call('HGET', STATES, id))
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

local function unmet_steps()
  local unmet = {}
  for _, expected in ipairs(request.expect or {}) do
    local step, key, value = unpack(expected)
    if read_records({ key })[1] ~= (value and ARGV[value]) then unmet[#unmet + 1] = step end
  end
  return unmet
end

local receipt, number = prefix .. 'receipt:' .. ARGV[#ARGV - 2], tonumber(ARGV[#ARGV - 1])
local last = call('GET', receipt)
if last then
  local last_number, answer = cmsgpack.unpack(last)
  -- A lower number is a try that was held up on its way, and whose caller has moved on.
  if number <= last_number then return answer end
end

local stale, unmet = stale_ids(request.batches), unmet_steps()
local answer = #stale + #unmet > 0 and { stale, unmet } or {}
call('SET', receipt, cmsgpack.pack(number, answer), 'EX', ARGV[#ARGV])
if #answer > 0 then return answer end

apply(request.batches)
for _, write in ipairs(request.writes or {}) do write_record(write[1], ARGV[write[2]], write[3]) end
if request.deletes then
  delete_records(request.deletes)
  hint()
end
for _, each in ipairs(request.releases or {}) do release(each[1], each[2], ARGV[each[3]]) end
return answer
