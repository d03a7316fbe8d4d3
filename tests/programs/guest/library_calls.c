// For the benchmark: a Linux program that spends its time in the shared C library, to format, sort, parse and allocate.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

int main(void) {
  enum { WORDS = 1000 };
  unsigned seed = 1;
  double sum = 0;
  for (int round = 0; round < SCALE; round++) {
    char *words[WORDS], text[64];
    for (int i = 0; i < WORDS; i++) {
      seed = seed * 1664525 + 1013904223;
      snprintf(text, sizeof text, "%u.%03d item", seed >> 8, i);
      words[i] = strdup(text);
    }
    qsort(words, WORDS, sizeof *words, compare);
    for (int i = 0; i < WORDS; i++) sum += strtod(words[i], 0), free(words[i]);
  }
  return sum == 0;
}
