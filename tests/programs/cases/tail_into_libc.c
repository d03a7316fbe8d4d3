// about: fork and signal are reached by tail calls, so they return to code that did not call the C library
// build: gcc -O2 $SRC -o prog
// build: gcc -O2 -fno-plt $SRC -o prog
// exit: 0
// calls: work 20000000
// calls: on_fault 1
// self: crash 1
// never: main;on_fault
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#define FN __attribute__((noipa))

void crash(void);
__asm__(".text\n.type crash, @function\ncrash: xor %eax, %eax\n  mov (%rax), %eax\n  ret\n.size crash, . - crash\n");

static sigjmp_buf escape;
FN void on_fault(int signal) { siglongjmp(escape, signal); }
FN void install(void) { signal(SIGSEGV, on_fault); }
FN pid_t split(void) { return fork(); }
FN long work(long v) { return v * 3 + 1; }

int main(void) {
  if (!sigsetjmp(escape, 1)) install(), crash();
  pid_t child = split();
  long h = 0;
  for (int i = 0; i < 10000000; i++) h = work(h);
  if (child == 0) _exit(0);
  wait(0);
  printf("%lx\n", h);
}
