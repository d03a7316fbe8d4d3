// about: a function that could switch stacks jumps into another's body without doing so, as Haskell's code seems to
// build: gcc -O2 $SRC -o prog
// exit: 0
// calls: leaf 10
// stack: main;dispatch;leaf
#include <stdio.h>

#define FUNCTION(name, body) \
  ".globl " #name "\n.type " #name ", @function\n" #name ":\n" body ".size " #name ", . - " #name "\n"

__asm__(".text\n"
  FUNCTION(dispatch, "  lea 1f(%rip), %rax\n  test %rdi, %rdi\n  js 2f\n  jmp *%rax\n2: mov (%rsi), %rsp\n  ret\n")
  FUNCTION(other, "  ud2\n1: push %rax\n  call leaf\n  pop %rcx\n  ret\n"));

long dispatch(long);
__attribute__((noipa)) long leaf(long x) { return x + 1; }

int main(void) {
  for (int i = 0; i < 10; i++) printf("%ld\n", dispatch(i));
}
