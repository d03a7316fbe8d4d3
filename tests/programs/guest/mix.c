// For the benchmark: sorting, a checksum, a matrix product and recursion.
// It builds as firmware and as a Linux program, there with -DTHREADS=N too.
#if __STDC_HOSTED__
#include <pthread.h>
#define FN __attribute__((noinline))
#else
#include "board.h"
#endif
#ifdef THREADS
#define STATE static __thread
#else
#define STATE static
#endif

STATE unsigned numbers[512], a[16][16], b[16][16], product[16][16];
STATE volatile unsigned sink;

FN static void sort(unsigned *first, int count) {
  if (count < 2) return;
  int smaller = 0;
  for (int i = 1; i < count; i++) {
    if (first[i] >= first[0]) continue;
    const unsigned moved = first[++smaller];
    first[smaller] = first[i], first[i] = moved;
  }
  const unsigned pivot = first[0];
  first[0] = first[smaller], first[smaller] = pivot;
  sort(first, smaller), sort(first + smaller + 1, count - smaller - 1);
}

FN static unsigned crc32(const unsigned char *bytes, int count) {
  unsigned crc = ~0u;
  for (int i = 0; i < count; i++) {
    crc ^= bytes[i];
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
  }
  return ~crc;
}

FN static void multiply(void) {
  for (int i = 0; i < 16; i++) {
    for (int j = 0; j < 16; j++) {
      unsigned sum = 0;
      for (int k = 0; k < 16; k++) sum += a[i][k] * b[k][j];
      product[i][j] = sum;
    }
  }
}

FN static unsigned fibonacci(unsigned n) {
  if (n < 2) return n;
  const unsigned sum = fibonacci(n - 1) + fibonacci(n - 2);
  sink = sum;
  return sum;
}

FN static void *mix(void *unused) {
  unsigned seed = 1;
  for (int round = 0; round < SCALE; round++) {
    for (int i = 0; i < 512; i++) a[i & 15][i >> 5] = b[i >> 5][i & 15] = numbers[i] = seed = seed * 1664525 + 1013904223;
    sort(numbers, 512);
    multiply();
    sink = crc32((unsigned char *)numbers, 1024) + fibonacci(15) + product[round & 15][3];
  }
  return unused;
}

FN int main(void) {
#ifdef THREADS
  pthread_t ids[THREADS];
  for (int i = 0; i < THREADS; i++) pthread_create(&ids[i], 0, mix, 0);
  for (int i = 0; i < THREADS; i++) pthread_join(ids[i], 0);
#else
  mix(0);
#endif
  return 0;
}
