-- Every script starts with this file. Each key starts with "{namespace}:", so all share a cluster slot.
--
--   format                 string  the version of this layout
--   seq                    string  counts the calls that added rows
--   bodies                 hash    id -> msgpack of the state that it had in a run, if any, and of its
--                                  name, payload and options; never decoded here
--   states                 hash    id -> msgpack of the rest of the row, token first (State in layout.py);
--                                  none while the row is in a run
--   lanes                  index   LANE, for each that may hold rows
--   id:STATUS:LANE         index   ID                   every status
--   place:STATUS:LANE      index   RANK ID              waiting, delayed and blocked; or a run (runs.lua)
--   run_at:1:LANE          index   TIME ID " " RANK     delayed
--   finished_at:STATUS:LANE  index TIME ID              completed, failed and cancelled
--   parked:TAG             index   RANK ID TIME LANE    blocked, with its run_at
--   held:WORKER            set     the ids of a worker's active rows
--   holders                set     the workers that hold any
--   records                hash    key -> when it expires (8 bytes, 0 for never), then the value
--   record-keys            index   key
--   expiries               zset    key, scored by when the record expires
--   receipt:SENDER         string  msgpack of a sender's last call number and answer; expires
--   hints, hints:QUEUE     channels, for deleted records and for a queue's new work
--
-- An index is a sorted set whose scores are all 0, so it is ordered as text and no number is rounded.
-- LANE is a queue, "\31" and a lane. The others are hex: ID 26 digits, TIME 16, and RANK 8 for the
-- priority, highest first, and 12 for seq.
--
-- ARGV[1] is the request in msgpack. Bytes cannot travel in it, so it points to them in the rest of ARGV.
-- A script does not roll back: whatever can refuse a call must come before its first write.

-- No key has this name. While a cluster moves the slot, Redis therefore turns the whole call away,
-- instead of failing it halfway at a key that has already gone.
local prefix = KEYS[1]

local call, sub, unpack = redis.call, string.sub, unpack
local request = cmsgpack.unpack(ARGV[1])
local BODIES, STATES, LANES = prefix .. 'bodies', prefix .. 'states', prefix .. 'lanes'
local WAITING, DELAYED, BLOCKED, ACTIVE, CANCELLED = 0, 1, 2, 3, 6
local CHUNK = 2000 -- unpack fails at about 8,000 values

local function index(field, status, lane)
  return prefix .. field .. ':' .. status .. ':' .. lane
end

local function send_all(command, key, values)
  for first = 1, #values, CHUNK do
    call(command, key, unpack(values, first, math.min(first + CHUNK - 1, #values)))
  end
end

local function ask_all(command, key, values)
  local answers = #values > 0 and call(command, key, unpack(values, 1, math.min(CHUNK, #values))) or {}
  for first = CHUNK + 1, #values, CHUNK do
    local more = call(command, key, unpack(values, first, math.min(first + CHUNK - 1, #values)))
    for i = 1, #more do answers[first + i - 1] = more[i] end
  end
  return answers
end

local function insert_all(key, members)
  local scored = {}
  for i = 1, #members do
    scored[2 * i - 1] = '0'
    scored[2 * i] = members[i]
  end
  send_all('ZADD', key, scored)
end

-- The values follow `offset`. With a `stride` of 0, every field gets the first.
local function set_all(key, fields, values, offset, stride)
  local both = {}
  stride = stride or 1
  for i = 1, #fields do
    both[2 * i - 1] = fields[i]
    both[2 * i] = values[offset + 1 + (i - 1) * stride]
  end
  send_all('HSET', key, both)
end

local function first_of(key)
  return call('ZRANGE', key, '0', '0')[1]
end
