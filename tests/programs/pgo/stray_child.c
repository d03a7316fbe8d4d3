/* A parent and its child run the same blocks at the same time. The argument says how stray_maker.c makes the child. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <sys/wait.h>
#include <unistd.h>

int make_child(const char* way, int (*body)(void*), void* argument);

__attribute__((noinline)) static void work(void) { __asm__ volatile(""); }

static int race(void* ready) {
  __atomic_fetch_add((int*)ready, 1, __ATOMIC_SEQ_CST);
  while (*(volatile int*)ready < 2) {
  }
  for (int i = 0; i < 5000000; ++i) work();
  return 0;
}

int main(int argc, char** argv) {
  void* ready = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const int child = make_child(argv[1], race, ready);
  if (child < 0) return 1;
  race(ready);
  if (child == 0) _exit(0);
  puts(__libc_single_threaded ? "plain" : "locked");  /* a busy machine may not let the two race */
  int status;
  return waitpid(child, &status, 0) != child || status != 0;
}
