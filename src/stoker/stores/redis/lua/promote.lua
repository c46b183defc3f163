-- Returns whether more may be due.

local left = request.limit
for _, lane in ipairs(request.lanes) do
  left = left - promote(lane, left)
  if left == 0 then return 1 end
end
return 0
