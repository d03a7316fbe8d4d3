// about: a function that makes calls then keeps its result below rsp, and reads it through a pointer after a computed jump, as libffi's closures do
// build: gcc -O2 $SRC -o prog
// exit: 0
// calls: closure 3
long closure(long kind);

__attribute__((noipa)) void store(long *place, long kind) { *place = 1000 + kind; }

__asm__(".text\n.globl closure\n.type closure, @function\nclosure:\n"
        "  sub $72, %rsp\n  mov %rdi, (%rsp)\n  mov %rdi, %rsi\n  lea 32(%rsp), %rdi\n  call store\n"
        "  mov (%rsp), %rax\n  add $72, %rsp\n"
        "  lea 1f(%rip), %r11\n  lea (%r11,%rax,8), %r10\n  lea -40(%rsp), %rsi\n  jmp *%r10\n"
        ".balign 8\n1: mov (%rsi), %rax\n  ret\n"
        ".balign 8\n  mov (%rsi), %eax\n  ret\n"
        ".balign 8\n  movzwl (%rsi), %eax\n  ret\n"
        ".size closure, . - closure\n");

int main(void) { return closure(0) + closure(1) + closure(2) != 3003; }
