// about: hand-written code keeps every register and flag live across direct, indirect and PLT calls and their returns
// build: gcc -O2 -DLIB -fPIC -shared $SRC -o libkeep.so && gcc -O2 $SRC -o prog -L. -lkeep -Wl,-z,now,-rpath,'$ORIGIN'
// exit: 0
// calls: keeper 300
// calls: far_keeper 100
// calls: carry_out 100
// self: keeper 1200
#include <stdio.h>
typedef unsigned long u64;
#define FUNC(n) ".globl " #n "\n.type " #n ", @function\n" #n ":\n"
#define END(n) ".size " #n ", . - " #n "\n"
#define KEEPER(n) FUNC(n) "  jrcxz 1f\n  lea 1(%r11), %r11\n  jmp 2f\n1: nop\n  nop\n2: ret\n" END(n)

#ifdef LIB
__asm__(".text\n" KEEPER(far_keeper) FUNC(carry_out) "  test %rdi, %rdi\n  jz 1f\n  bt $0, %rdi\n  ret\n1: stc\n  ret\n" END(carry_out));
#else
#define EACH(x) ".irp r, rax, rcx, rdx, rsi, r8, r9, r10, r11\n" x ".endr\n"
#define AROUND(call)                                                          \
  EACH("  lea 7(%rdi), %\\r\n  rol $3, %rdi\n") "  and $1, %ecx\n  add %rsi, %rdx\n" call \
  "  pushf\n  pop %rdi\n  and $0x8d5, %edi\n" EACH("  add %\\r, %rdi\n  rol $5, %rdi\n")
void keeper(void);
void (*pointer)(void) = keeper;
u64 drive(u64);
__asm__(".text\n" KEEPER(keeper) FUNC(drive) "  push %rbx\n  mov pointer(%rip), %rbx\n"
  AROUND("  call keeper\n") AROUND("  call *%rbx\n") AROUND("  call *pointer(%rip)\n") AROUND("  call far_keeper@PLT\n")
  "  call carry_out@PLT\n  adc $0, %rdi\n  mov %rdi, %rax\n  pop %rbx\n  ret\n" END(drive));

int main(void) {
  u64 h = 1;
  for (int i = 0; i < 100; i++) h = drive(h * 0x9e3779b97f4a7c15 + i);
  printf("%lx\n", h);
}
#endif
