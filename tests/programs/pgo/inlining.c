/* `large` is too big to inline, unless the compiler knows that a call of it is hot. */
volatile long sink;

#define FOUR(x) x x x x

void large(long i, unsigned long k) { FOUR(FOUR(k = k * k + (k >> 3); sink += i; sink ^= k;)) }

__attribute__((noinline)) void hot_caller(long i) {
  large(i, 3);
  sink += 1;
}

__attribute__((noinline)) void cold_caller(long i) {
  large(i, 4);
  sink += 2;
}

int main(int argc, char** argv) {
  (void)argv;
  for (long i = 0; i < 100000; ++i) hot_caller(i);
  if (argc > 5) cold_caller(argc);
  return 0;
}
