// about: calls into the middle of another function, and values below rsp that live through a call, as with Go's duffzero
// build: gcc -O2 $SRC -o prog
// build: gcc -O2 -fno-pie -no-pie $SRC -o prog
// exit: 0
// calls: unrolled 20
// calls: hands_on 10
// self: unrolled 270
// stack: main;into_middle;unrolled
// stack: main;through_pointer;unrolled
// stack: main;by_tail_call;hands_on;unrolled
#include <stdio.h>

#define FUNCTION(name, body) \
  ".globl " #name "\n.type " #name ", @function\n" #name ":\n" body ".size " #name ", . - " #name "\n"

// Fills the red zone but for the word of the return address, makes the call, and adds the words up.
#define KEEPING(name, call) FUNCTION(name, \
  ".irp i, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16\n  movq $1 << \\i, -8 * \\i(%rsp)\n.endr\n" \
  "  xor %eax, %eax\n" call "\n" \
  ".irp i, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16\n  add -8 * \\i(%rsp), %rax\n.endr\n  ret\n")

// Each `add` takes four bytes.
__asm__(".text\n"
  FUNCTION(unrolled, "  add $1, %rax\n  add $1, %rax\n  add $1, %rax\n  add $1, %rax\n  add $1, %rax\n  ret\n")
  FUNCTION(hands_on, "  add $1, %rax\n  jmp unrolled\n")
  KEEPING(into_middle, "  call unrolled + 8")
  KEEPING(at_start, "  call unrolled")
  KEEPING(by_tail_call, "  call hands_on")
  FUNCTION(as_go_does, "  push %rbp\n  mov %rdi, %rbp\n"
                       "  mov %rbp, -16(%rsp)\n  lea -16(%rsp), %rbp\n  call unrolled + 4\n  mov (%rbp), %rbp\n"
                       "  mov %rbp, %rax\n  pop %rbp\n  ret\n")
  FUNCTION(through_pointer, "  xor %eax, %eax\n  call *%rdi\n  add $8, %rdi\n  call *%rdi\n  ret\n"));

long unrolled(void), into_middle(void), at_start(void), by_tail_call(void), as_go_does(long), through_pointer(char *);

int main(void) {
  volatile long offset = 8;
  for (int i = 0; i < 10; i++) {
    printf("%lx %lx %lx %lx", into_middle(), at_start(), by_tail_call(), as_go_does(i));
    printf(" %lx\n", through_pointer((char *)unrolled + offset));
  }
}
