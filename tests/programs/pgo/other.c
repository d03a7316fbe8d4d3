/* Has a local function with the name of one in hot.c, a jump table, and a loop that compilers unroll. */
extern volatile long sink;

static __attribute__((noinline)) void twin(long i) { sink += 2 * i; }

__attribute__((noinline)) void dispatch(long i) {
  switch (i % 8) {
    case 0: sink += 11; break;
    case 1: sink ^= 12; break;
    case 2: sink *= 13; break;
    case 3: sink |= 14; break;
    case 4: sink &= 15; break;
    case 5: twin(i); break;
    default: sink -= 1;
  }
  sink += 1;
}

__attribute__((noinline)) void unrolled(long n) {
  for (long i = 0; i < n; ++i) {
    sink += i; /* unrolled */
  }
}

long other_file(long n) {
  for (long i = 0; i < n / 25; ++i) dispatch(i);
  unrolled(n / 25);
  return sink;
}
