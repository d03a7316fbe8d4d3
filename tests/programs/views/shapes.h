// Inlined into shapes.c, two levels deep.
static inline __attribute__((always_inline)) unsigned square(unsigned x) {
  return x * x;  // square
}

static inline __attribute__((always_inline)) unsigned mix(unsigned x) {
  return square(x) ^ (x >> 3);  // mix
}
