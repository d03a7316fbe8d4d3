-- Other programs than mix.lua has: a heap, objects, a matrix, a puzzle, and text.
local state = 42
local function draw(n)
  state = state * 16807 % 2147483647
  return state % n
end

local function heap_sort(size)
  local heap, last, total = {}, 0, 0
  for _ = 1, size do
    last = last + 1
    local at, value = last, draw(100000)
    while at > 1 and heap[at // 2] > value do heap[at], at = heap[at // 2], at // 2 end
    heap[at] = value
  end
  while last > 0 do
    total = (total * 3 + heap[1]) % 1000003
    local at, value = 1, heap[last]
    last = last - 1
    while 2 * at <= last do
      local child = 2 * at < last and heap[2 * at + 1] < heap[2 * at] and 2 * at + 1 or 2 * at
      if heap[child] >= value then break end
      heap[at], at = heap[child], child
    end
    heap[at] = value
  end
  return total
end

local Point = {}
Point.__index = Point
function Point.new(x, y) return setmetatable({ x = x, y = y }, Point) end
function Point:plus(other) return Point.new(self.x + other.x, self.y + other.y) end

local function walk(steps)
  local at = Point.new(0, 0)
  for _ = 1, steps do at = at:plus(Point.new(draw(3) - 1, draw(3) - 1)) end
  return math.abs(at.x) + math.abs(at.y)
end

local function trace_of_square(size)
  local matrix, trace = {}, 0
  for i = 1, size do
    matrix[i] = {}
    for j = 1, size do matrix[i][j] = draw(100) / 8 end
  end
  for i = 1, size do
    for j = 1, size do trace = trace + matrix[i][j] * matrix[j][i] end
  end
  return math.floor(trace)
end

local function queens(size, row, placed)
  if row > size then return 1 end
  local ways = 0
  for column = 1, size do
    local free = true
    for earlier = 1, row - 1 do
      local apart = placed[earlier] - column
      if apart == 0 or apart == row - earlier or apart == earlier - row then free = false break end
    end
    if free then
      placed[row] = column
      ways = ways + queens(size, row + 1, placed)
    end
  end
  return ways
end

local function settings(count)
  local lines, keys = {}, {}
  for i = 1, count do lines[i] = "key" .. draw(5000) .. "=" .. string.rep("v", draw(9)) end
  for key, value in table.concat(lines, "\n"):gmatch("(%w+)=(%a*)") do keys[#keys + 1] = key:upper() .. #value end
  table.sort(keys)
  return #keys[count // 2]
end

local check = 0
for _ = 1, 25 do
  check = (check * 17 + heap_sort(5000) + walk(8000) + trace_of_square(100) + queens(7, 1, {}) + settings(2500)) % 999999937
end
print(check)
