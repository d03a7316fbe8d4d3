// about: threads and processes made by clone itself, with no thread-local storage, and a fork by system call
// build: gcc -O2 $SRC -o prog
// build: gcc -O2 -static $SRC -o prog
// exit: 0
// calls: child 5
// calls: work 3000000
// stack: child;work
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#define FN __attribute__((noipa))

FN long work(long v) { return v * 3 + 1; }

FN int child(void *arg) {
  long h = (long)arg;
  for (int i = 0; i < 500000; i++) h = work(h);
  return h & 63;
}

int main(void) {
  static char stacks[4][16384] __attribute__((aligned(16)));
  int sum = 0, status;
  for (long i = 0; i < 4; i++) clone(child, stacks[i] + sizeof stacks[i], (i < 3 ? CLONE_VM : 0) | SIGCHLD, (void *)i);
  if (syscall(SYS_fork) == 0) _exit(child(0));
  for (int i = 0; i < 500000; i++) sum += work(i) & 1;
  while (wait(&status) > 0) sum += WEXITSTATUS(status);
  printf("%d\n", sum);
}
