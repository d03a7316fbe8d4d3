/* A program whose counts are known. With no argument, `steps` runs 100,000 times. Tests find lines by their marks. */
#include <stdio.h>
#include <stdlib.h>

#define NOINLINE __attribute__((noinline))

volatile long sink;
long other_file(long n);

static NOINLINE void twin(long i) { sink += i; }
NOINLINE void never(void) { puts("never"); }
NOINLINE void rare(long i) { sink ^= i; }
NOINLINE void often(long i) { sink -= i; }
NOINLINE void seldom(long i) { sink *= i; }
NOINLINE void tail(long i) { rare(i + 1); }

void (*volatile handlers[2])(long) = {often, seldom};

static inline void inner(long i) {
  sink += 3;
  if (i % 4 == 0) {
    twin(i); /* quarter */
  }
}

static inline void outer(long i) {
  sink += 5;
  inner(i); /* calls inner */
}

NOINLINE void steps(long i) {
  if (i % 100 == 0) {
    tail(i); /* hundredth */
  }
  if (sink == -12345 && i < 0) {
    never(); /* not run */
  }
  handlers[i % 10 == 0](i); /* indirect */
  outer(i);                 /* calls outer */
  sink += 7;
}

int main(int argc, char** argv) {
  long n = argc > 1 ? atol(argv[1]) : 100000;
  for (long i = 0; i < n; ++i) steps(i);
  printf("%ld\n", other_file(n));
  return 0;
}
