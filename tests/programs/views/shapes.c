// Every count here follows from the constants. Tests find lines by their comments.
#include "shapes.h"

#define KEEP __attribute__((noinline))

volatile unsigned sink;
volatile unsigned rounds = 1000;

KEEP void often(unsigned x) {
  sink = mix(x);  // often
}

KEEP void seldom(unsigned x) {
  sink = x + 1;  // seldom
}

KEEP void never(unsigned x) {
  sink = x + 2;  // never
}

void (*volatile handlers[])(unsigned) = {often, often, often, seldom};

KEEP unsigned descend(unsigned depth) {
  if (depth == 0) return 0;  // descend
  const unsigned below = descend(depth - 1);
  sink = below;
  return below + 1;
}

KEEP void dispatch(void) {
  for (unsigned i = 0; i < rounds; i++) {  // loop
    handlers[i % 4](i);                    // indirect
    if (i % 10 == 0) {                     // tenth
      for (unsigned j = 0; j < rounds / 200; j++) {
        sink = j;  // inner
      }
    }
  }
}

int main(void) {
  dispatch();
  descend(20);
  often(1);
  if (rounds == 7) {  // guard
    never(3);         // unreached
  }
  return 0;
}
