// Usage: changes NAME old|new
// Small jobs that are each written in two ways, for bench/prediction.py.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kSide = 2000, kCount = 1 << 20 };
static int from[kSide][kSide], to[kSide][kSide];
static unsigned numbers[4 * kCount];

static unsigned next_random(void) {
  static unsigned long state = 1;
  return (state = state * 6364136223846793005 + 1442695040888963407) >> 33;
}

static long matrix(int is_new) {
  long sum = 0;
  memset(from, 1, sizeof from);
  for (int round = 0; round < 12; round++)
    for (int i = 0; i < kSide; i++) {
      if (is_new) for (int j = 0; j < kSide; j++) sum += from[i][j] ^ round;
      else for (int j = 0; j < kSide; j++) sum += from[j][i] ^ round;
    }
  return sum;
}

static long fields(int is_new) {
  static struct { unsigned used, others[15]; } records[kCount];
  long sum = 0;
  for (int i = 0; i < kCount; i++) *(is_new ? &numbers[i] : &records[i].used) = i;
  for (int round = 0; round < 40; round++) {
    if (is_new) for (int i = 0; i < kCount; i++) sum += numbers[i] ^ round;
    else for (int i = 0; i < kCount; i++) sum += records[i].used ^ round;
  }
  return sum;
}

static long list(int is_new) {
  enum { kLength = 4 * kCount };
  for (unsigned i = 0; i < kLength; i++) numbers[i] = (is_new ? i + 1 : i * 1664525 + 1013904223) % kLength;
  long sum = 0;
  for (unsigned step = 0, at = 0; step < 2 * kLength; step++) sum += at = numbers[at];
  return sum;
}

static long branch(int is_new) {
  long sum = 0;
  for (int i = 0; i < kCount; i++) numbers[i] = is_new ? i / (kCount / 256) : next_random() % 256;
  for (int round = 0; round < 30; round++)
    for (int i = 0; i < kCount; i++)
      if (numbers[i] >= 128) __asm__ volatile("add $1, %0" : "+r"(sum));
  return sum;
}

static unsigned *slot_of(unsigned key) {
  unsigned slot = key * 2654435761U >> 10;
  while (numbers[slot] != 0 && numbers[slot] != key) slot = (slot + 1) % (4 * kCount);
  return &numbers[slot];
}

static int compare(const void *a, const void *b) { return (int)(*(const unsigned *)a - *(const unsigned *)b); }

static long lookup(int is_new) {
  long found = 0;
  for (unsigned i = 0; i < kCount; i++) *(is_new ? slot_of(3 * i + 1) : &numbers[i]) = 3 * i + 1;
  for (int i = 0; i < kCount; i++) {
    const unsigned key = next_random() % (3 * kCount) + 1;
    found += is_new ? *slot_of(key) != 0 : bsearch(&key, numbers, kCount, sizeof key, compare) != NULL;
  }
  return found;
}

static long transpose(int is_new) {
  const int tile = is_new ? 16 : kSide;
  memset(from, 1, sizeof from);
  for (int round = 0; round < 10; round++)
    for (int top = 0; top < kSide; top += tile)
      for (int left = 0; left < kSide; left += tile)
        for (int i = top; i < top + tile; i++)
          for (int j = left; j < left + tile; j++) to[j][i] = from[i][j] + round;
  return to[next_random() % kSide][7];
}

int main(int count, char **words) {
  static const struct { const char *name; long (*run)(int); } jobs[] = {
      {"matrix", matrix}, {"fields", fields}, {"list", list}, {"branch", branch}, {"lookup", lookup},
      {"transpose", transpose}};
  for (size_t i = 0; count == 3 && i < sizeof jobs / sizeof *jobs; i++) {
    if (strcmp(words[1], jobs[i].name) == 0) return printf("%ld\n", jobs[i].run(strcmp(words[2], "new") == 0)) < 0;
  }
  return 2;
}
