-- Writing rows. A batch (see batches.py) is rows that leave the same indexes and join the same others.

local function mark_stale(batch, stale)
  local ids, tokens = batch.ids, batch.tokens
  for _, entry in ipairs(batch.leaves) do
    for i = 1, entry.has_runs and #ids or 0 do
      if tokens[i] == 0 then set_apart(prefix .. entry.key, entry.members[i]) end
    end
  end
  local states = ask_all('HMGET', STATES, ids)
  local last, token = false, nil
  for i = 1, #ids do
    local state = states[i]
    if state ~= last then
      last, token = state, nil
      -- A damaged state has no token, which makes only its own move stale.
      if state then token = select(3, pcall(cmsgpack.unpack_one, state, 1)) end
    end
    if token ~= tokens[i] then stale[ids[i]] = true end
  end
end

-- The set of ids that are to move, and whose token is not the one expected. None is left in a run.
local function stale_ids(batches)
  local stale = {}
  for _, batch in ipairs(batches) do
    if batch.tokens then mark_stale(batch, stale) end
  end
  return stale
end

-- Take the rows in `skip` out of a batch, and out of every list that runs parallel to its ids.
local function strike_out(batch, skip)
  local kept, count = {}, #batch.ids
  for i, id in ipairs(batch.ids) do
    if not skip[id] then kept[#kept + 1] = i end
  end
  local function close_gaps(list, offset)
    for i = 1, count do list[offset + i] = kept[i] and list[offset + kept[i]] end
  end
  close_gaps(batch.ids, 0)
  for _, entries in pairs({ batch.leaves, batch.joins }) do
    for _, entry in ipairs(entries) do
      if entry.members then close_gaps(entry.members, 0) end
      if entry.tags then close_gaps(entry.tags, 0) end
    end
  end
  if batch.bodies then close_gaps(ARGV, batch.bodies) end
  if batch.states and not batch.alike then close_gaps(ARGV, batch.states) end
end

-- New rows come with a seq of 0 in their states and members.
local function fill_in_seq(batch, seq)
  local digits = seq_digits(seq)
  if batch.rank then batch.rank = batch.rank .. digits end
  for i = batch.states + 1, batch.states + (batch.alike and 1 or #batch.ids) do
    ARGV[i] = with_seq(ARGV[i], seq)
  end
  for _, entry in ipairs(batch.joins) do
    local members, at = entry.members, entry.seq_at
    for i = 1, at and #members or 0 do
      members[i] = sub(members[i], 1, at) .. digits .. sub(members[i], at + 13)
    end
  end
end

-- Rows that are alike come with the members of the first alone, and the others differ only in their ids.
local function spread_members(batch)
  local ids = batch.ids
  for _, entry in ipairs(batch.joins) do
    local members, at = entry.members, entry.id_at
    local before, after = sub(members[1], 1, at), sub(members[1], at + 27)
    for i = 2, #ids do members[i] = before .. ids[i] .. after end
  end
end

local function leave(batch)
  for _, entry in ipairs(batch.leaves) do
    if entry.tags then
      for i, tag in ipairs(entry.tags) do call('ZREM', prefix .. entry.key .. tag, entry.members[i]) end
    else
      send_all('ZREM', prefix .. entry.key, entry.members or batch.ids)
    end
  end
  if batch.worker then
    local held = prefix .. 'held:' .. batch.worker
    send_all('SREM', held, batch.ids)
    if call('EXISTS', held) == 0 then call('SREM', prefix .. 'holders', batch.worker) end
  end
end

local function put_bodies(batch)
  local ids, offset, fields, bodies = batch.ids, batch.bodies, {}, ARGV
  local head = body_head(batch.rank and ARGV[batch.states + 1])
  for i = 1, #ids do
    fields[2 * i - 1] = ids[i]
    fields[2 * i] = head .. bodies[offset + i]
  end
  send_all('HSET', BODIES, fields)
end

local function put_runs(batch)
  local ids, runs = batch.ids, {}
  for first = 1, #ids, RUN do
    runs[#runs + 1] = run_of(batch.rank, ids, first, math.min(first + RUN - 1, #ids), ARGV[batch.states + 1])
  end
  insert_all(index('place', WAITING, batch.lane), runs)
end

local function join(batch)
  local lane, status = batch.lane, batch.status
  local by_id = index('id', status, lane)
  local was_empty = call('EXISTS', by_id) == 0
  local soonest = status == DELAYED and first_of(index('run_at', DELAYED, lane))
  insert_all(by_id, batch.ids)
  if batch.rank then put_runs(batch) else set_all(STATES, batch.ids, ARGV, batch.states, batch.alike and 0) end
  for _, entry in ipairs(batch.joins) do
    if entry.tags then
      for i, tag in ipairs(entry.tags) do call('ZADD', prefix .. entry.key .. tag, '0', entry.members[i]) end
    else
      insert_all(prefix .. entry.key, entry.members)
    end
  end
  if was_empty then call('ZADD', LANES, '0', lane) end
  -- Otherwise no worker that is asleep would do anything differently.
  if status == WAITING and was_empty
    or status == DELAYED and soonest ~= first_of(index('run_at', DELAYED, lane)) then
    hint(lane)
  end
end

local function apply(batches, skip)
  local seq
  for _, batch in ipairs(batches) do
    if batch.bodies then
      seq = seq or call('INCR', prefix .. 'seq')
      fill_in_seq(batch, seq)
    end
    if batch.alike then spread_members(batch) end
    if next(skip) then strike_out(batch, skip) end
    if batch.bodies then put_bodies(batch) else leave(batch) end
    if not batch.states then
      send_all('HDEL', STATES, batch.ids)
      send_all('HDEL', BODIES, batch.ids)
    elseif #batch.ids > 0 then
      join(batch)
    end
  end
end
