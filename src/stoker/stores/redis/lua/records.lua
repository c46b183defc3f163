-- Keyed records. One that has expired does not exist, though it stays until a heartbeat sweeps it.

local RECORDS, RECORD_KEYS, EXPIRIES = prefix .. 'records', prefix .. 'record-keys', prefix .. 'expiries'

local function read_records(keys)
  local values = ask_all('HMGET', RECORDS, keys)
  for i, stored in ipairs(values) do
    if stored then
      local expires_at = struct.unpack('>i8', stored)
      values[i] = (expires_at == 0 or expires_at > request.now) and sub(stored, 9)
    end
  end
  return values
end

-- Each value starts with its time of expiry already. `expiries` has that time again, as text.
local function write_records(keys, values, expiries)
  local lasting, scored = {}, {}
  for i, key in ipairs(keys) do
    if expiries[i] == '0' then
      lasting[#lasting + 1] = key
    else
      local n = #scored
      scored[n + 1], scored[n + 2] = expiries[i], key
    end
  end
  set_all(RECORDS, keys, values, 0)
  insert_all(RECORD_KEYS, keys)
  send_all('ZREM', EXPIRIES, lasting)
  send_all('ZADD', EXPIRIES, scored)
end

local function delete_records(keys)
  send_all('HDEL', RECORDS, keys)
  send_all('ZREM', RECORD_KEYS, keys)
  send_all('ZREM', EXPIRIES, keys)
end
