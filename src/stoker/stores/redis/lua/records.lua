-- Keyed records. One that has expired does not exist, though it stays until a heartbeat sweeps it.

local RECORDS, RECORD_KEYS, EXPIRIES = prefix .. 'records', prefix .. 'record-keys', prefix .. 'expiries'

local function read_records(keys)
  local values, expiries = ask_all('HMGET', RECORDS, keys), ask_all('ZMSCORE', EXPIRIES, keys)
  for i = 1, #keys do
    if expiries[i] and tonumber(expiries[i]) <= request.now then values[i] = false end
  end
  return values
end

local function write_record(key, value, expires_at)
  call('HSET', RECORDS, key, value)
  call('ZADD', RECORD_KEYS, '0', key)
  if expires_at == 0 then call('ZREM', EXPIRIES, key) else call('ZADD', EXPIRIES, expires_at, key) end
end

local function delete_records(keys)
  send_all('HDEL', RECORDS, keys)
  send_all('ZREM', RECORD_KEYS, keys)
  send_all('ZREM', EXPIRIES, keys)
end
