-- What every way of storing a row needs.

local function hint(lane)
  -- A user who may not publish only loses hints.
  redis.pcall('PUBLISH', prefix .. (lane and 'hints:' .. string.match(lane, '^[^\31]*') or 'hints'), '')
end

-- What goes in front of the packed name, payload and options. In msgpack these bytes are a pair, and nil.
local function body_head(run_state)
  return '\146' .. (run_state or '\192')
end

-- A new row's state ends with a seq of 0.
local function with_seq(state, seq)
  return sub(state, 1, -2) .. cmsgpack.pack(seq)
end

local function seq_digits(seq)
  return string.format('%012x', seq)
end
