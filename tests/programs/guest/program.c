// A Linux program for QEMU's user mode. The argument chooses what it does.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define FN __attribute__((noipa))
static volatile unsigned sink;
static volatile int *volatile nowhere;

FN static void leaf(void) { sink++; }
FN static void spin(int rounds) { for (int i = 0; i < rounds; i++) leaf(); }

FN static void *thread_main(void *unused) { spin(50000); return unused; }
FN static void threads(void) {
  for (int round = 0; round < 2; round++) {
    pthread_t ids[4];
    for (int i = 0; i < 4; i++) pthread_create(&ids[i], NULL, thread_main, NULL);
    for (int i = 0; i < 4; i++) pthread_join(ids[i], NULL);
  }
}

static sigjmp_buf recovery;
static volatile int alarms;
FN static void on_alarm(int number) { alarms++; }
FN static void on_inner(int number) { spin(2); sink++; }
FN static void on_outer(int number) { raise(SIGUSR2); spin(1); sink++; }
FN static void on_fault(int number) { siglongjmp(recovery, 1); }
FN static void bad_store(void) { sink++; *nowhere = 1; sink++; }
FN static void recovered(void) { sink++; }
FN static void attempt(void) { sigsetjmp(recovery, 1) ? recovered() : bad_store(); sink++; }
FN static void signals(void) {
  signal(SIGALRM, on_alarm), signal(SIGUSR1, on_outer), signal(SIGUSR2, on_inner), signal(SIGSEGV, on_fault);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
  for (int i = 0; i < 100; i++) raise(SIGUSR1), attempt();
  do spin(100); while (alarms < 50);
  setitimer(ITIMER_REAL, &(struct itimerval){}, NULL);
}

static ucontext_t home, fiber[2];
FN static void pass(int self) { swapcontext(&fiber[self], &fiber[!self]); spin(1); sink++; }
FN static void fiber_a(void) { for (int i = 0; i < 100; i++) pass(0); sink++; }
FN static void fiber_b(void) { for (;;) pass(1); }
FN static void fibers(void) {
  static char stacks[2][1 << 16];
  for (int i = 0; i < 2; i++) {
    getcontext(&fiber[i]);
    fiber[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
    fiber[i].uc_link = &home;
    makecontext(&fiber[i], i ? fiber_b : fiber_a, 0);
  }
  swapcontext(&home, &fiber[0]);
  recovered();
  sink++;
}

// Every way to move control, for pest.c to cut into. Its handlers run some of the same code.
#ifdef __aarch64__
#define BARRIER "isb"
#define ILLEGAL ".inst 0x02000000"
#define PC(context) (context)->uc_mcontext.pc
#else
#define BARRIER "fence.i"
#define ILLEGAL ".4byte 0x0000000b"
#define PC(context) (context)->uc_mcontext.__gregs[REG_PC]
#endif
static void (*volatile pointer)(void) = leaf;
FN static void by_pointer(void) { pointer(); }
FN static void by_table(int choice) {
  static void *const cases[] = {&&even, &&odd};
  goto *cases[choice];
even: by_pointer();
odd: sink++;
}
FN static void on_urgent(int number) { by_table(0); sink++; }
FN static void on_resize(int number) { sink++; }
FN static void on_illegal(int number, siginfo_t *info, void *context) { PC((ucontext_t *)context) += 4; }
FN static void end_blocks(void) {  // for no reason that the plugin knows, also at the edge of a page
  asm volatile(".balign 8\n.rept 600\n" BARRIER "\n" ILLEGAL "\n.endr");
}
FN static void *leave_unmasked(void *unused) { spin(1); syscall(SYS_exit, 0); }
FN static void pestered(void) {
  signal(SIGURG, on_urgent), signal(SIGWINCH, on_resize);
  signal(SIGUSR1, on_outer), signal(SIGUSR2, on_inner), signal(SIGSEGV, on_fault);
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal, .sa_flags = SA_SIGINFO}, NULL);
  for (int i = 0; i < 500; i++) raise(SIGUSR1), attempt(), by_table(0), pointer(), on_inner(0);
  end_blocks();
  fibers();
  for (int i = 0; i < 60; i++) {
    pthread_t id;
    pthread_create(&id, NULL, leave_unmasked, NULL), pthread_join(id, NULL);
  }
}

FN static void call_handler(void) {
  static void (*volatile handler)(int) = on_resize;
  signal(SIGURG, on_resize);
  for (int i = 0; i < 1000; i++) on_resize(0), handler(0), leaf();
  sink++;
}

FN static void child(void) { spin(30); _exit(0); }
FN static void forks(void) {
  spin(1000);
  for (int i = 0; i < 3; i++) fork() == 0 ? child() : (void)wait(NULL);
  execl("/bin/true", "true", NULL);
}

FN static void crash(void) { spin(10), bad_store(); sink++; }
FN static void *crash_in_thread(void *unused) { return crash(), unused; }
FN static void threaded_crash(void) {
  pthread_t id;
  pthread_create(&id, NULL, crash_in_thread, NULL), pthread_join(id, NULL);
}
FN static void illegal(void) { asm volatile("nop\n faulting_illegal: " ILLEGAL); }

// The two fibers are resumed by one thread after another.
FN static void *resume_fibers(void *unused) { return swapcontext(&home, &fiber[0]), swapcontext(&home, &fiber[1]), unused; }
FN static void travel(int self) { for (;;) spin(10 + self), swapcontext(&fiber[self], &home); }
FN static void travellers(void) {
  static char stacks[2][1 << 16];
  for (int i = 0; i < 2; i++) {
    getcontext(&fiber[i]);
    fiber[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
    makecontext(&fiber[i], (void (*)(void))travel, 1, i);
  }
  for (int i = 0; i < 5; i++) {
    pthread_t id;
    pthread_create(&id, NULL, resume_fibers, NULL), pthread_join(id, NULL);
  }
}
FN static void endless(void) { for (puts("ready"), fflush(stdout);;) spin(10); }
FN static int descend(int depth) { return depth ? descend(depth - 1) + sink : (leaf(), 0); }

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "threads")) threads();
  if (!strcmp(argv[1], "signals")) signals();
  if (!strcmp(argv[1], "fibers")) fibers();
  if (!strcmp(argv[1], "pestered")) pestered();
  if (!strcmp(argv[1], "call_handler")) call_handler();
  if (!strcmp(argv[1], "forks")) forks();
  if (!strcmp(argv[1], "crash")) crash();
  if (!strcmp(argv[1], "threaded_crash")) threaded_crash();
  if (!strcmp(argv[1], "illegal")) illegal();
  if (!strcmp(argv[1], "travellers")) travellers();
  if (!strcmp(argv[1], "endless")) endless();
  if (!strcmp(argv[1], "deep")) sink = descend(200000);
  puts("done");
  return 3;
}
