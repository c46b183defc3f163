-- Write a worker's record and sweep expired ones. Returns the holders that have no record.

write_records({ request.records .. request.worker }, { ARGV[2] }, { request.expires_at })
delete_records(call('ZRANGE', EXPIRIES, '-inf', request.now, 'BYSCORE', 'LIMIT', '0', request.sweep))

local holders, keys, lost = call('SMEMBERS', prefix .. 'holders'), {}, {}
for i, worker in ipairs(holders) do keys[i] = request.records .. worker end
for i, record in ipairs(read_records(keys)) do
  if not record then lost[#lost + 1] = holders[i] end
end
return lost
