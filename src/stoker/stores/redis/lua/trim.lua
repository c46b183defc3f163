-- Delete a queue's oldest rows of one finished status, whatever their lanes. Returns how many.

local status, total, lanes = request.status, 0, {}
for _, lane in ipairs(call('ZRANGE', LANES, request.range[1], request.range[2], 'BYLEX')) do
  local count = call('ZCARD', index('finished_at', status, lane))
  if count > 0 then total, lanes[#lanes + 1] = total + count, lane end
end
local limit = math.min(request.limit, total - request.keep)
if limit <= 0 then return 0 end

local oldest, lane_of = {}, {}
for _, lane in ipairs(lanes) do
  local by_time = index('finished_at', status, lane)
  for _, member in ipairs(call('ZRANGE', by_time, '-', request.before, 'BYLEX', 'LIMIT', '0', limit)) do
    oldest[#oldest + 1], lane_of[member] = member, lane
  end
end
if #lanes > 1 then table.sort(oldest) end
limit = math.min(limit, #oldest)

local doomed = {}
for i = 1, limit do
  local lane = lane_of[oldest[i]]
  local batch = doomed[lane] or { ids = {}, members = {} }
  doomed[lane], batch.ids[#batch.ids + 1] = batch, sub(oldest[i], 17)
  batch.members[#batch.ids] = oldest[i]
end
for lane, batch in pairs(doomed) do
  send_all('ZREM', index('finished_at', status, lane), batch.members)
  send_all('ZREM', index('id', status, lane), batch.ids)
  send_all('HDEL', STATES, batch.ids)
  send_all('HDEL', BODIES, batch.ids)
end
return limit
