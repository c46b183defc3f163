-- Apply the moves that are not stale, then claim. Returns the stale ids; each lane with the ids, bodies
-- and former states taken from it; and the first delayed member of each lane that gave none.

local skip, stale = stale_ids(request.batches), {}
for id in pairs(skip) do stale[#stale + 1] = id end
apply(request.batches, skip)

local room, bytes_left, promotions = request.limit, request.max_bytes, request.promotions
local PEEK = 50 -- bodies read at a time, since their sizes are not known beforehand

local function read_first(places)
  local ids, bodies = {}, {}
  for first = 1, #places, PEEK do
    local last = math.min(first + PEEK - 1, #places)
    for i = first, last do ids[i] = sub(places[i], 21) end
    local found = call('HMGET', BODIES, unpack(ids, first, last))
    for i = first, last do
      local body = found[i - first + 1] or ''
      bodies[i], bytes_left = body, bytes_left - #body
      if bytes_left < 0 then
        for extra = last, i + 1, -1 do ids[extra] = nil end
        return ids, bodies
      end
    end
  end
  return ids, bodies
end

local function take(lane, ready)
  local ids, bodies = read_first(call('ZRANGE', ready, '0', room - 1))
  if #ids == 0 then return nil end
  local states, fields = ask_all('HMGET', STATES, ids), {}
  local overlay, last, claimed = ARGV[request.overlay], nil, nil
  for i = 1, #ids do
    if states[i] ~= last then last, claimed = states[i], overlay .. (states[i] or '') end
    fields[2 * i - 1] = ids[i]
    fields[2 * i] = claimed
  end
  send_all('HSET', STATES, fields)
  call('ZREMRANGEBYRANK', ready, '0', #ids - 1)
  send_all('ZREM', index('id', WAITING, lane), ids)
  insert_all(index('id', ACTIVE, lane), ids)
  send_all('SADD', prefix .. 'held:' .. request.worker, ids)
  room = room - #ids
  return { lane, table.concat(ids, ' '), bodies, states }
end

local taken, soonest = {}, {}
local READY, BY_TIME = index('place', WAITING, ''), index('run_at', DELAYED, '')
for i, lane in ipairs(request.lanes or {}) do
  local ready, by_time, unless = READY .. lane, BY_TIME .. lane, request.unless[i]
  if call('EXISTS', ready, by_time) > 0 and (unless == '' or not read_records({ unless })[1]) then
    promotions = promotions - promote(lane, promotions)
    local rows = room > 0 and take(lane, ready)
    if rows then
      taken[#taken + 1] = rows
      if room == 0 or bytes_left < 0 then break end
    else
      soonest[#soonest + 1] = first_of(by_time)
    end
  end
end
if #taken > 0 then call('SADD', prefix .. 'holders', request.worker) end
return { stale, taken, soonest }
