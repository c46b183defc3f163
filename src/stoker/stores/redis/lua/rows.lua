-- Writing rows. A batch (see batches.py) is rows that leave the same indexes and join the same others.

local function hint(lane)
  -- A user who may not publish only loses hints.
  redis.pcall('PUBLISH', prefix .. (lane and 'hints:' .. string.match(lane, '^[^\31]*') or 'hints'), '')
end

-- The ids whose token is not the one expected. A batch of new rows has none, and expects no row.
local function stale_ids(batches)
  local stale = {}
  for _, batch in ipairs(batches) do
    local ids, tokens = batch.ids, batch.tokens or {}
    local states = ask_all('HMGET', STATES, ids)
    local last, token = false, nil
    for i = 1, #ids do
      local state = states[i]
      if state ~= last then
        last, token = state, state and select(2, cmsgpack.unpack_one(state, 1)) or nil
      end
      if token ~= tokens[i] then stale[#stale + 1] = ids[i] end
    end
  end
  return stale
end

local function set_all(key, ids, values, offset)
  local fields = {}
  for i = 1, #ids do
    fields[2 * i - 1] = ids[i]
    fields[2 * i] = values[offset + i]
  end
  send_all('HSET', key, fields)
end

-- New rows come with a seq of 0 in their states and members.
local function fill_in_seq(batch, seq)
  local packed, digits = cmsgpack.pack(seq), string.format('%012x', seq)
  for i = batch.states + 1, batch.states + #batch.ids do ARGV[i] = sub(ARGV[i], 1, -2) .. packed end
  for _, entry in ipairs(batch.joins) do
    local members, at = entry.members, entry.seq_at
    for i = 1, at and #members or 0 do
      members[i] = sub(members[i], 1, at) .. digits .. sub(members[i], at + 13)
    end
  end
end

local function leave(batch)
  for _, entry in ipairs(batch.leaves) do
    send_all('ZREM', prefix .. entry.key, entry.members or batch.ids)
  end
  if batch.worker then
    local held = prefix .. 'held:' .. batch.worker
    send_all('SREM', held, batch.ids)
    if call('EXISTS', held) == 0 then call('SREM', prefix .. 'holders', batch.worker) end
  end
end

local function join(batch)
  local lane, status = batch.lane, batch.status
  local was_empty = call('EXISTS', index('id', status, lane)) == 0
  local soonest = status == DELAYED and first_of(index('run_at', DELAYED, lane))
  for _, entry in ipairs(batch.joins) do insert_all(prefix .. entry.key, entry.members or batch.ids) end
  if was_empty then call('ZADD', LANES, '0', lane) end
  -- Otherwise no worker that is asleep would do anything differently.
  if status == WAITING and was_empty
    or status == DELAYED and soonest ~= first_of(index('run_at', DELAYED, lane)) then
    hint(lane)
  end
end

local function apply(batches)
  local seq
  for _, batch in ipairs(batches) do
    if batch.bodies then
      seq = seq or call('INCR', prefix .. 'seq')
      fill_in_seq(batch, seq)
      set_all(BODIES, batch.ids, ARGV, batch.bodies)
    else
      leave(batch)
    end
    if batch.states then
      set_all(STATES, batch.ids, ARGV, batch.states)
      join(batch)
    else
      send_all('HDEL', STATES, batch.ids)
      send_all('HDEL', BODIES, batch.ids)
    end
  end
end
