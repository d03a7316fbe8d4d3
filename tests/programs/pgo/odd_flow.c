/* Control flow whose edges cannot be split, or whose blocks are left halfway. */
#include <setjmp.h>

static jmp_buf back;
volatile int sink;

__attribute__((noinline)) void leave(int i) {
  if (i % 2 == 0) longjmp(back, 1);
}

__attribute__((noinline)) void halfway(int i) {
  sink = 1; /* before */
  leave(i);
  sink = 2; /* after */
}

int countdown(int n) {
  if (n == 0) return 0;
  __attribute__((musttail)) return countdown(n - 1);
}

int asm_goto(int i) {
  __asm__ goto("testl $1, %0; jnz %l1" : : "r"(i) : "cc" : odd);
  sink = 3; /* even */
  return 0;
odd:
  sink = 4; /* odd */
  return 1;
}

__attribute__((const, noinline)) int constant(int i) { return i * i; }

__attribute__((naked)) int naked(void) { __asm__("movl $7, %eax; ret"); }

int main(void) {
  for (volatile int i = 0; i < 10; ++i) {
    if (setjmp(back) == 0) halfway(i);
  }
  for (int i = 0; i < 7; ++i) asm_goto(i);
  for (int i = 0; i < 5; ++i) sink = constant(3);
  return countdown(1000000) + naked() - 7;
}
