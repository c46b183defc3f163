-- One page of the keys under a prefix, with their sizes and times of expiry.

local beyond = '(' .. request.prefix .. '\255'
local keys, sizes = call('ZRANGE', RECORD_KEYS, request.start, beyond, 'BYLEX', 'LIMIT', '0', request.limit), {}
for i, key in ipairs(keys) do sizes[i] = call('HSTRLEN', RECORDS, key) - 8 end
return { keys, sizes, ask_all('ZMSCORE', EXPIRIES, keys) }
