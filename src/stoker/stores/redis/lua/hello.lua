-- Returns the format found, or 0, and marks a new namespace if asked to.

local found = call('GET', prefix .. 'format')
if not found and request.create then call('SET', prefix .. 'format', request.format) end
return tonumber(found) or 0
