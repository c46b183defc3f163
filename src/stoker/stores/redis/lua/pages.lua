-- For each walk, the next members of each of its indexes, as one text.

local function read(key, low, high, offset, size)
  if request.descending then return call('ZRANGE', key, high, low, 'BYLEX', 'REV', 'LIMIT', offset, size) end
  return call('ZRANGE', key, low, high, 'BYLEX', 'LIMIT', offset, size)
end

-- With runs spelt out. The first may reach outside the bounds, and the caller cuts that off.
local function read_places(key, walk)
  local start = walk.low ~= '-' and member_at(key, sub(walk.low, 2))
  local places, offset = {}, 0
  repeat
    local members = read(key, start and '[' .. start or walk.low, walk.high, offset, RUN)
    for _, member in ipairs(members) do
      local ids, rank = {}, sub(member, 1, 20)
      read_member(member, ids)
      for _, id in ipairs(ids) do places[#places + 1] = rank .. id end
      if #places >= walk.size + RUN then return places end
    end
    offset = offset + RUN
  until #members < RUN
  return places
end

local pages = {}
for i, walk in ipairs(request.walks) do
  local parts = {}
  for j, key in ipairs(walk.keys) do
    key = prefix .. key
    local members = walk.has_runs and read_places(key, walk) or read(key, walk.low, walk.high, 0, walk.size)
    parts[j] = table.concat(members, '\n')
  end
  pages[i] = table.concat(parts, '\n')
end
return pages
