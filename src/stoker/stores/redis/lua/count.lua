-- Returns how many ranges it got through and, for each lane in them: the lane, how many of its delayed
-- rows are due, and how many rows of each status have an id within the bounds.
-- An empty lane is forgotten here, off the hot path.

local answer = {}
for i, range in ipairs(request.ranges) do
  local lanes = call('ZRANGE', LANES, range[1], range[2], 'BYLEX', 'LIMIT', '0', request.limit - #answer)
  for _, lane in ipairs(lanes) do
    local counts, keys = { lane, call('ZLEXCOUNT', index('run_at', DELAYED, lane), '-', request.due) }, {}
    for status = WAITING, CANCELLED do
      keys[#keys + 1] = index('id', status, lane)
      counts[#counts + 1] = call('ZLEXCOUNT', keys[#keys], request.low, request.high)
    end
    if call('EXISTS', unpack(keys)) == 0 then call('ZREM', LANES, lane) end
    answer[#answer + 1] = counts
  end
  if #answer == request.limit then return { i - 1, answer } end
end
return { #request.ranges, answer }
