-- Apply the steps whose conditions hold, and return 1 or 0 for each. The parts of all steps come in
-- shared lists (see steps.py), so that the number of commands does not grow with theirs.

local skip, answer = skip_added(request.batches, stale_ids(request.batches)), {}
for step = 1, request.steps do answer[step] = 1 end

local expected = request.expected
for i, value in ipairs(read_records(expected.keys)) do
  local at = expected.values[i]
  if value ~= (at and ARGV[at]) then answer[expected.steps[i]] = 0 end
end
for id in pairs(skip) do
  if request.moved[id] then answer[request.moved[id]] = 0 end
end
for _, step_of in ipairs({ request.moved, request.added }) do
  for id, step in pairs(step_of) do
    if answer[step] == 0 then skip[id] = true end
  end
end
keep_answer(answer)
apply(request.batches, skip)

local written, keys, values, expiries, deleted = request.written, {}, {}, {}, {}
for i, key in ipairs(written.keys) do
  local at, n = written.values[i], #keys + 1
  if answer[written.steps[i]] == 1 then
    if at then keys[n], values[n], expiries[n] = key, ARGV[at], written.expiries[i] else deleted[#deleted + 1] = key end
  end
end
write_records(keys, values, expiries)
delete_records(deleted)
if #deleted > 0 then hint() end

-- A released state says "delayed", which reads as waiting once it is due.
local ids, overlays, lanes, later = {}, {}, {}, sub(request.due, 2)
for _, release in ipairs(request.releases) do
  local tag, count, overlay, step = unpack(release)
  local parked = answer[step] == 1 and call('ZPOPMIN', prefix .. 'parked:' .. tag, count) or {}
  for i = 1, #parked, 2 do
    local place, id = sub(parked[i], 1, 46), sub(parked[i], 21, 46)
    local run_at, lane = sub(parked[i], 47, 62), sub(parked[i], 63)
    ids[#ids + 1], overlays[#overlays + 1] = id, ARGV[overlay]
    lanes[lane] = lanes[lane] or {}
    local status = run_at < later and WAITING or DELAYED
    local freed = lanes[lane][status] or { id = {}, place = {}, run_at = {} }
    local n = #freed.id + 1
    lanes[lane][status], freed.id[n], freed.place[n] = freed, id, place
    if status == DELAYED then freed.run_at[n] = run_at .. id .. ' ' .. sub(place, 1, 20) end
  end
end
for i, state in ipairs(ask_all('HMGET', STATES, ids)) do overlays[i] = overlays[i] .. (state or '') end
set_all(STATES, ids, overlays, 0)
for lane, by_status in pairs(lanes) do
  for status, freed in pairs(by_status) do
    send_all('ZREM', index('id', BLOCKED, lane), freed.id)
    send_all('ZREM', index('place', BLOCKED, lane), freed.place)
    for field, members in pairs(freed) do insert_all(index(field, status, lane), members) end
  end
  hint(lane)
end
return answer
