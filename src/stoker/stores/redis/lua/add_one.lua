-- The commonest add, of one waiting row. Unpacking and applying a batch would take longer than storing it.

local id, lane, rank = unpack(request)
keep_answer(0)
if was_added(id) then return 0 end

local seq, by_id = call('INCR', prefix .. 'seq'), index('id', WAITING, lane)
call('HSET', BODIES, id, body_head() .. ARGV[2])
call('HSET', STATES, id, with_seq(ARGV[3], seq))
call('ZADD', by_id, '0', id)
call('ZADD', index('place', WAITING, lane), '0', rank .. seq_digits(seq) .. id)
if call('ZCARD', by_id) == 1 then
  call('ZADD', LANES, '0', lane)
  hint(lane)
end
return 0
