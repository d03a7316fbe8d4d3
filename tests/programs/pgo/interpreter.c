/* A computed goto, which BOLT cannot follow in a position-independent program. */
#include <stdio.h>

__attribute__((noinline)) long interpret(const volatile char* code, long turns) {
  static const void* const labels[] = {&&add, &&twice, &&again};
  const volatile char* next = code;
  unsigned long value = 0;
  goto* labels[(int)*next++];
add:
  value += 3;
  goto* labels[(int)*next++];
twice:
  value *= 2;
  goto* labels[(int)*next++];
again:
  if (--turns == 0) return value % 1000;
  next = code;
  goto* labels[(int)*next++];
}

int main(void) {
  static const char code[] = {0, 1, 0, 0, 2};
  printf("%ld\n", interpret(code, 100000));
  return 0;
}
