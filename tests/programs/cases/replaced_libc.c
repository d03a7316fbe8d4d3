// about: the program replaces the C library's functions with traps, and runs threads on the smallest stacks
// build: gcc -O2 -fno-builtin -pthread -rdynamic $SRC -o prog
// exit: 0
// calls: worker 8
// calls: leaf 800
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#define FN __attribute__((noipa))
#define TRAP(name) __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ": ud2\n.p2align 4\n");
TRAP(mmap) TRAP(mremap) TRAP(open) TRAP(getenv) TRAP(getpid) TRAP(sigaction) TRAP(syscall)

FN long leaf(long v) { return v + errno; }
static long (*volatile pointer)(long) = leaf;

FN void *worker(void *arg) {
  volatile char most_of_the_stack[6000];
  long h = most_of_the_stack[0] = 0;
  errno = 7;
  for (int i = 0; i < 100; i++) h = pointer(h);
  return (char *)arg + h;
}

int main(void) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 16384);
  void *result = 0;
  for (int i = 0; i < 8; i++) {
    pthread_t t;
    pthread_create(&t, &small, worker, result);
    pthread_join(t, &result);
  }
  printf("%ld\n", (long)result);
}
