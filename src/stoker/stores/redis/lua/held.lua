local ids = call('SMEMBERS', prefix .. 'held:' .. request.worker)
return { ids, ask_all('HMGET', STATES, ids) }
