-- A run is one member of a waiting index that stands for several rows: RANK, their IDs, " " and their
-- state. They were added together and have never moved, so they need no entry in `states` either.
-- No other row can sort between them, as none in their queue has their seq.

local RUN, PLACE_LENGTH = 32, 46

local function run_of(rank, ids, first, last, state)
  return rank .. table.concat(ids, '', first, last) .. ' ' .. state
end

-- Append the ids that a member stands for. Returns their state if it is a run.
local function read_member(member, ids)
  local gap, n = #member > PLACE_LENGTH and string.find(member, ' ', 1, true), #ids
  for at = 21, (gap or PLACE_LENGTH) - 25, 26 do
    n = n + 1
    ids[n] = sub(member, at, at + 25)
  end
  return gap and sub(member, gap + 1)
end

-- The member that holds this place, if any does.
local function member_at(key, place)
  return call('ZRANGE', key, '(' .. place .. '\255', '-', 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
end

-- If a row is in a run, give it a member and a state of its own.
local function set_apart(key, place)
  local member, ids, rank = member_at(key, place) or '', {}, sub(place, 1, 20)
  local state = sub(member, 1, 20) == rank and read_member(member, ids)
  for i = 1, state and #ids or 0 do
    if ids[i] == sub(place, 21) then
      local parts = { place }
      if i > 1 then parts[#parts + 1] = run_of(rank, ids, 1, i - 1, state) end
      if i < #ids then parts[#parts + 1] = run_of(rank, ids, i + 1, #ids, state) end
      call('ZREM', key, member)
      insert_all(key, parts)
      return call('HSET', STATES, ids[i], state)
    end
  end
end
