// about: code that is called on a second stack catches an exception there and moves that stack, as OCaml 5's does
// build: gcc -O2 $SRC -o prog
// exit: 0
// calls: caught 1
// calls: moved 1
// stack: main;call_on;body;caught
// stack: main;call_on;body;moved
#define FUNCTION(name, body) \
  asm(".globl " #name "; .type " #name ", @function; " #name ": " body "; .size " #name ", . - " #name)
// Each has a frame pointer, and none restores rsp from it.
#define FRAMED(name, body) FUNCTION(name, "push %rbp; mov %rsp, %rbp; " body "; pop %rbp; ret")

FRAMED(call_on, "push %rbx; mov %rsp, %rbx; mov %rdi, %rsp; call body; mov %rbx, %rsp; pop %rbx");
FRAMED(body,
       "lea 1f(%rip), %rax; push %rax; mov %rsp, %rax; push %rax; mov %rax, %rsp; pop %rax; jmp *%rax;"
       "1: call caught; call move_stack; call moved");
FRAMED(move_stack,
       "mov %rsp, %rsi; lea -8192(%rsp), %rdi; mov %rdi, %rax; mov $256, %ecx; rep movsb; mov %rax, %rsp;"
       "test %rax, %rax; jnz 1f; ud2; 1:");

void call_on(char *top);
__attribute__((noipa)) void caught(void) {}
__attribute__((noipa)) void moved(void) {}

int main(void) {
  static char stack[32768] __attribute__((aligned(16)));
  call_on(stack + sizeof stack - 256);
}
