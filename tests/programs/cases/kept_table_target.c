// about: the target of a table jump stays in its register, to be compared, jumped to again, or handed to a function
// build: gcc -O2 $SRC -o prog
// exit: 0
// self: again 930
// self: compares 220
// self: hands_over 280
#include <stdio.h>

#define FUNCTION(name, body) \
  ".globl " #name "\n.type " #name ", @function\n" #name ":\n" body ".size " #name ", . - " #name "\n"
#define SWITCH(reg) "  lea 9f(%rip), %rcx\n  movslq (%rcx,%rsi,4), " reg "\n  add %rcx, " reg "\n  jmp *" reg "\n"
#define TABLE ".pushsection .rodata\n.p2align 2\n9: .long 1f - 9b, 2f - 9b\n.popsection\n"

__asm__(".text\n"
  // 5 + 39 + 2 instructions by the first way, and 5 + 39 + 3 by the second.
  FUNCTION(again, "  xor %eax, %eax\n" SWITCH("%rdx") TABLE
           "1: inc %rax\n  dec %rdi\n  jz 3f\n  jmp *%rdx\n"
           "2: add $2, %rax\n  dec %rdi\n  jz 4f\n  jmp *%rdx\n"
           "4: inc %rax\n  nop\n  ret\n"
           "3: nop\n  ret\n")
  FUNCTION(compares, "  xor %eax, %eax\n" SWITCH("%rdx") TABLE
           "1: nop\n  nop\n"
           "2: lea 1b(%rip), %rcx\n  cmp %rcx, %rdx\n  sete %al\n  nop\n  ret\n")
  // Only the callee reads the register, and gives it back in another one.
  FUNCTION(hands_over, "  mov $2, %r8d\n" SWITCH("%rdi") TABLE
           "1: nop\n"
           "2: dec %r8d\n  jz 3f\n  call identity\n  jmp *%rax\n"
           "3: mov %rsi, %rax\n  ret\n")
  FUNCTION(identity, "  mov %rdi, %rax\n  ret\n"));

long again(long rounds, long way), compares(long, long way), hands_over(long, long way);

int main(void) {
  for (int i = 0; i < 20; i++) printf("%ld %ld %ld\n", again(10, i % 2), compares(0, i % 2), hands_over(0, i % 2));
}
