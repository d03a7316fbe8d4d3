// A handler preempts a function as Go does, and has it start again if it had done nothing yet.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/time.h>
#include <ucontext.h>

void leaf(void), yield(void);
__asm__(".text\n"
        ".type leaf, @function\nleaf: mov %rsp, %rax\nmov %rax, %rcx\n"
        "add $1, %rcx\nret\n.size leaf, . - leaf\n"
        "int3\n.type yield, @function\nyield: ret\n.size yield, . - yield");

static void preempt(int signal, siginfo_t *info, void *context) {
  greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
  const char *pc = (char *)r[REG_RIP];
  if (pc < (char *)leaf || pc > (char *)leaf + 10) return;
  r[REG_RSP] -= 8;
  *(const char **)r[REG_RSP] = pc < (char *)leaf + 6 ? (char *)leaf : pc;
  r[REG_RIP] = (greg_t)yield;
}

int main(void) {
  sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = preempt, .sa_flags = SA_SIGINFO}, 0);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
  for (int i = 0; i < 20000000; i++) leaf();
  setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
}
