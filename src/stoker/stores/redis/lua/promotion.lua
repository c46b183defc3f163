-- Move up to `limit` due rows of a lane to its waiting indexes, and say how many.
-- Their states stay as they are, since a delayed row that is due already reads as waiting.
local function promote(lane, limit)
  local by_time = index('run_at', DELAYED, lane)
  local due = call('ZRANGE', by_time, '-', request.due, 'BYLEX', 'LIMIT', '0', limit)
  if #due == 0 then return 0 end
  local ids, places = {}, {}
  for i = 1, #due do
    ids[i] = sub(due[i], 17, 42)
    places[i] = sub(due[i], 44) .. ids[i]
  end
  call('ZREMRANGEBYRANK', by_time, '0', #due - 1)
  for field, members in pairs({ id = ids, place = places }) do
    send_all('ZREM', index(field, DELAYED, lane), members)
    insert_all(index(field, WAITING, lane), members)
  end
  return #due
end
