-- Put a worker's rows whose states are damaged at the head of their lanes. No move can reach such a row,
-- since nobody knows its token or its lane; a claim gives it both again.

local held = prefix .. 'held:' .. request.worker
local lanes = call('ZRANGE', LANES, '0', '-1')
for _, id in ipairs(request.ids) do
  if call('SREM', held, id) == 1 then
    call('HDEL', STATES, id)
    for _, lane in ipairs(lanes) do
      if call('ZREM', index('id', ACTIVE, lane), id) == 1 then
        call('ZADD', index('id', WAITING, lane), '0', id)
        call('ZADD', index('place', WAITING, lane), '0', string.rep('0', 20) .. id)
        break
      end
    end
  end
end
if call('EXISTS', held) == 0 then call('SREM', prefix .. 'holders', request.worker) end
