// about: fibers with a hand-written switch, on stacks carved from main's frame, resumed by a new thread each round
// build: gcc -O2 -pthread $SRC -o prog
// exit: 0
// calls: fiber_main 3
// calls: resumed 27
// calls: between 30
// stack: fiber_main;nested;resumed
// stack: run_round;between
// never: run_round;fiber_main
#include <pthread.h>
#include <stdio.h>
#define FN __attribute__((noipa))

void hop(void **save, void *to);
__asm__(".text\n.globl hop\n.type hop, @function\nhop:\n"
  ".irp r, rbx, rbp, r12, r13, r14, r15\n  push %\\r\n.endr\n  mov %rsp, (%rdi)\n  mov %rsi, %rsp\n"
  ".irp r, r15, r14, r13, r12, rbp, rbx\n  pop %\\r\n.endr\n  ret\n.size hop, . - hop\n");

static void *scheduler, *fiber[3];
static int current;
static unsigned h = 1;

FN void resumed(void) { h = h * 31 + current; }
FN void between(void) { h += 7; }
FN void nested(void) { hop(&fiber[current], scheduler); resumed(); h++; }
FN void fiber_main(void) { for (;;) nested(); }

FN void *run_round(void *arg) {
  for (current = 0; current < 3; current++) hop(&scheduler, fiber[current]), between();
  return arg;
}

int main(void) {
  void *stacks[3][1024] __attribute__((aligned(16)));
  for (int i = 0; i < 3; i++) {
    stacks[i][1022] = (void *)fiber_main;
    fiber[i] = &stacks[i][1016];
  }
  for (int round = 0; round < 10; round++) {
    pthread_t t;
    if (round % 3 == 0) run_round(0);
    else pthread_create(&t, 0, run_round, 0), pthread_join(t, 0);
  }
  printf("%x\n", h);
}
