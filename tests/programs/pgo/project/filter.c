/* Nearly every call through the table goes to `scale`, so a profile lets the compiler inline it. */
typedef unsigned (*Filter)(unsigned);

static unsigned scale(unsigned value) { return value * 5 + 1; }
static unsigned rotate(unsigned value) { return value << 7 | value >> 25; }

Filter filters[] = {scale, rotate};

/* `large` is too large to inline without a profile. It saves several registers, and its first test mostly ends it. */
#define STEP(n) if (value % (n + 2) == 1) value = filters[1](value + n) ^ first
static unsigned large(unsigned value, unsigned round) {
  const unsigned first = filters[value == 7](value);
  if (round % 1024 != 0) return first;
  STEP(1); STEP(2); STEP(3); STEP(4); STEP(5); STEP(6); STEP(7); STEP(8); STEP(9); STEP(10); STEP(11); STEP(12);
  return value;
}

unsigned run_filters(unsigned rounds) {
  unsigned value = large(1, rounds);
  for (unsigned round = 0; round < rounds; ++round) value = large(value, round);
  return value;
}
