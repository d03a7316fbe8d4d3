// about: callees that read data after their call and return past it, a call over a string, and a pushed return address
// build: gcc -O2 $SRC -o prog
// build: gcc -O2 -fno-pie -no-pie $SRC -o prog
// exit: 0
// calls: take_word 30
// calls: take_string 30
// calls: plain 30
// calls: afterwards 1
// self: caller 360
// stack: main;afterwards
#include <stdio.h>
#define FN __attribute__((noipa))
#define FUNC(n) ".globl " #n "\n.type " #n ", @function\n" #n ":\n"
#define END(n) ".size " #n ", . - " #n "\n"

long caller(long);
__asm__(".text\n"
  FUNC(take_word) "  mov (%rsp), %rdx\n  add (%rdx), %rax\n  addq $8, (%rsp)\n  ret\n" END(take_word)
  FUNC(take_string)
  "  pop %rdx\n1: movzbl (%rdx), %ecx\n  inc %rdx\n  add %rcx, %rax\n  test %ecx, %ecx\n  jnz 1b\n  jmp *%rdx\n"
  END(take_string)
  FUNC(plain) "  add $5, %rax\n  ret\n" END(plain)
  FUNC(caller)
  "  mov %rdi, %rax\n  call take_word\n  .quad 0xb848e8e90f0b48c3\n"
  "  call take_string\n  .asciz \"inline \\270H\"\n"
  "  call 1f\n  .asciz \"over\"\n1: pop %rdx\n  add (%rdx), %al\n"
  "  lea 2f(%rip), %rdx\n  push %rdx\n  jmp plain\n2: add $1000, %rax\n  rol $1, %rax\n  ret\n"
  END(caller));

FN long afterwards(long h) { return h ^ 1; }

int main(void) {
  long h = 1;
  for (int i = 0; i < 30; i++) h = caller(h);
  printf("%lx\n", afterwards(h));
}
