-- For each walk, the next members of each of its indexes, as one text.

local pages = {}
for i, walk in ipairs(request.walks) do
  local parts = {}
  for j, key in ipairs(walk.keys) do
    local members = request.descending
      and call('ZRANGE', prefix .. key, walk.high, walk.low, 'BYLEX', 'REV', 'LIMIT', '0', walk.size)
      or call('ZRANGE', prefix .. key, walk.low, walk.high, 'BYLEX', 'LIMIT', '0', walk.size)
    parts[j] = table.concat(members, '\n')
  end
  pages[i] = table.concat(parts, '\n')
end
return pages
