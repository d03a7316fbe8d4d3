// Templates, exceptions, spills and a frame of variable size.
#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

#define KEEP extern "C" __attribute__((noinline))

volatile long sink;

struct Refusal {};

KEEP long step(long x) {
  if (x == 3) throw std::runtime_error("three");
  if (x == -3) throw Refusal();
  return sink = x + sink;
}

// Ten values live across calls, and x86-64 has six registers that keep them.
KEEP long spills() {
  const long a = sink, b = sink, c = sink, d = sink, e = sink, f = sink, g = sink, h = sink, i = sink, j = sink;
  step(0);
  sink = a, sink = b, sink = c, sink = d, sink = e, sink = f, sink = g, sink = h, sink = i, sink = j;
  return 0;
}

KEEP long grows(int size) {
  volatile char* room = static_cast<char*>(__builtin_alloca(size));
  room[0] = 1;
  return step(room[0]) + size;
}

KEEP int catches() {
  int caught = 0;
  for (volatile int i = 0; i < 5; i = i + 1) {
    try {
      step(i);
    } catch (const Refusal&) {
      caught += 10;
    } catch (const std::runtime_error&) {
      caught++;
    }
  }
  return caught;
}

int main(int argc, char**) {
  std::vector<int> values;
  for (int i = 0; i < 500; i++) values.push_back(i * 7919 % 1009);
  std::sort(values.begin(), values.end());
  std::printf("%d %ld %ld %d\n", values[250], spills(), grows(argc * 16), catches());
}
