// Inlined functions in the shapes that are hard to count: in several hosts, also out of line, around calls, in a host
// with two callers, and in recursion.
#include <cstdlib>

#define INLINE static inline __attribute__((always_inline))
#define APART __attribute__((noinline))

volatile long sink;

APART void spin(long rounds) {
  for (long n = 0; n < rounds; n++) sink = sink + n;
}

namespace text {
INLINE void mix(long rounds) {
  for (long n = 0; n < rounds; n++) sink = sink ^ n;  // mix
}
}  // namespace text

INLINE void wrap(long rounds) {
  text::mix(rounds);  // wrap mixes
  spin(rounds);       // wrap spins
  sink = 0;
}

APART void once() {
  wrap(1000);  // once wraps
  sink = 1;
}

APART void shared(long own, long mixed) {
  for (long n = 0; n < own; n++) sink = sink - n;
  text::mix(mixed);
}

APART void left() {
  shared(sink * 0 + 5000, 10);
  sink = 2;
}

APART void right() {
  shared(10, sink * 0 + 3000);
  sink = 3;
}

APART long depth(long n);

INLINE long descend(long n) {
  sink = n;
  return depth(n - 1) + sink;  // descends
}

APART long depth(long n) {
  sink = 4;
  return n == 0 ? 0 : descend(n) * 3;
}

int main(int count, char**) {
  void (*volatile out_of_line)(long) = text::mix;
  once();  // calls once
  left();
  right();
  out_of_line(700);
  depth(count * 9);  // calls depth
  for (int n = 0; n < 50; n++) sink = std::atol("12");
}
