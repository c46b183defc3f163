-- One page of the records under a prefix. No UTF-8 text holds the byte 255.

local beyond = '(' .. request.prefix .. '\255'
local keys = call('ZRANGE', RECORD_KEYS, request.start, beyond, 'BYLEX', 'LIMIT', '0', request.limit)
return { keys, read_records(keys) }
