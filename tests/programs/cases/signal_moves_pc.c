// about: handlers see the address of the faulting instruction, skip it, retry it, or never return
// build: gcc -O2 $SRC -o prog
// build: gcc -O2 -static $SRC -o prog
// build: musl-gcc -O2 $SRC -o prog
// exit: 0
// calls: on_fault 200
// calls: at_once 40
// self: at_once 0
// calls: afterwards 40
// self: skipped 160
// self: retried 160
// self: abandoned 80
// self: bad_call 120
// stack: main;afterwards
// never: main;on_fault
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#define FN __attribute__((noipa))
#define FUNC(n) ".globl " #n "\n.type " #n ", @function\n" #n ":\n"
#define END(n) ".size " #n ", . - " #n "\n"

long skipped(void), retried(long *), abandoned(long *), bad_call(void *), at_once(long *);
extern const char at_ud2[], at_retry[], at_abandon[], at_call[];
__asm__(".text\n"
  FUNC(skipped) "  mov $1, %eax\n  inc %rax\nat_ud2: ud2\n  inc %rax\n  ret\n" END(skipped)
  FUNC(retried) "  mov $2, %eax\nat_retry: add (%rdi), %rax\n  inc %rax\n  ret\n" END(retried)
  FUNC(abandoned) "  mov $3, %eax\n  inc %rax\nat_abandon: add (%rdi), %rax\n  ret\n" END(abandoned)
  FUNC(at_once) "  mov (%rdi), %rax\n  ret\n" END(at_once)
  FUNC(bad_call) "  mov $4, %eax\nat_call: call *8(%rdi)\n  inc %rax\n  ret\n" END(bad_call));

static sigjmp_buf escape;
static long cell = 5;

FN void on_fault(int signal, siginfo_t *info, void *opaque) {
  greg_t *r = ((ucontext_t *)opaque)->uc_mcontext.gregs;
  const char *pc = (const char *)r[REG_RIP];
  if (signal == SIGILL && pc == at_ud2 && info->si_addr == at_ud2) r[REG_RIP] += 2;
  else if (pc == at_retry) r[REG_RDI] = (greg_t)&cell;
  else if (pc == at_call) r[REG_RIP] += 3;
  else if (pc == at_abandon || pc == (char *)at_once) siglongjmp(escape, 1);
  else _Exit(9);
}

FN long afterwards(long h) { return h + 1; }

int main(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, old;
  sigaction(SIGILL, &action, 0);
  sigaction(SIGSEGV, &action, &old);
  if (old.sa_handler != SIG_DFL || sigaction(SIGSEGV, 0, &old) || old.sa_sigaction != on_fault) return 1;
  volatile long h = 0;
  for (volatile int i = 0; i < 40; i++) {
    h += skipped() + retried(0) + bad_call(0);
    if (!sigsetjmp(escape, 1)) abandoned(0);
    if (!sigsetjmp(escape, 1)) at_once(0);
    h = afterwards(h);
  }
  printf("%ld\n", h);
}
