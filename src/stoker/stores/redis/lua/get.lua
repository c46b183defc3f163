return { ask_all('HMGET', BODIES, request.ids), ask_all('HMGET', STATES, request.ids) }
