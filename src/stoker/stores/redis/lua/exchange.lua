-- Apply the moves that are not stale, then claim. Returns the stale ids; each lane with the ids, bodies
-- and former states taken from it; and the first delayed member of each lane that gave none.

local skip, stale = stale_ids(request.batches), {}
for id in pairs(skip) do stale[#stale + 1] = id end
apply(request.batches, skip)

local room, bytes_left, promotions = request.limit, request.max_bytes, request.promotions
local PEEK = 50 -- the most members or bodies that are read at a time

-- The ids of the first members, up to the one that fills the room; and for each id, its member's number and
-- its run's state.
local function read_ready(ready)
  local ids, members, numbers, run_states = {}, {}, {}, {}
  repeat
    local page = call('ZRANGE', ready, #members, #members + math.min(PEEK, room - #ids) - 1)
    for _, member in ipairs(page) do
      local first = #ids + 1
      local state = read_member(member, ids)
      members[#members + 1] = member
      for i = first, #ids do numbers[i], run_states[i] = #members, state end
      if #ids >= room then break end
    end
  until #page < PEEK or #ids >= room
  return ids, members, numbers, run_states
end

-- Their sizes are not known beforehand, so each read goes by the largest so far.
local function read_bodies(ids, most)
  local bodies, first, count, largest = {}, 1, 2, 1
  while first <= most do
    local found = call('HMGET', BODIES, unpack(ids, first, math.min(first + count - 1, most)))
    for i = 1, #found do
      local body = found[i] or ''
      bodies[first + i - 1], bytes_left = body, bytes_left - #body
      if bytes_left < 0 then return bodies end
      if #body > largest then largest = #body end
    end
    first, count = first + count, math.min(4 * count, PEEK, math.floor(bytes_left / largest) + 1)
  end
  return bodies
end

-- Take the first rows out of a waiting index. Returns their ids, bodies and states.
local function pop_ready(ready)
  local ids, members, numbers, states = read_ready(ready)
  if #ids == 0 then return nil end
  local bodies = read_bodies(ids, math.min(#ids, room))
  local count, last = #bodies, #bodies
  call('ZREMRANGEBYRANK', ready, '0', numbers[count] - 1)
  while numbers[last + 1] == numbers[count] do last = last + 1 end
  if last > count then
    call('ZADD', ready, '0', run_of(sub(members[numbers[count]], 1, 20), ids, count + 1, last, states[count]))
  end
  for extra = #ids, count + 1, -1 do ids[extra], states[extra] = nil, nil end
  local stored
  for i = 1, count do
    if not states[i] then
      stored = stored or ask_all('HMGET', STATES, ids)
      states[i] = stored[i]
    end
  end
  return ids, bodies, states
end

local function take(lane, ready)
  local ids, bodies, states = pop_ready(ready)
  if not ids then return nil end
  local overlay, fields, last, claimed = ARGV[request.overlay], {}, nil, nil
  for i = 1, #ids do
    if states[i] ~= last then last, claimed = states[i], overlay .. (states[i] or '') end
    fields[2 * i - 1] = ids[i]
    fields[2 * i] = claimed
  end
  send_all('HSET', STATES, fields)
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
