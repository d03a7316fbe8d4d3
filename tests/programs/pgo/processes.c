/* Threads, forks and hard ends. `work` runs 4 x 200,000 times in threads, and 1 + 10 + 100 + 1,000 + 10,000 times
 * besides. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) void work(void) { __asm__ volatile(""); }

static void* repeat(void* times) {
  for (long i = 0; i < (long)times; ++i) work();
  return NULL;
}

int main(void) {
  repeat((void*)1);
  if (chdir("/") != 0) return 1;
  if (fork() == 0) {
    repeat((void*)10);
    exit(0);
  }
  if (fork() == 0) {
    repeat((void*)100);
    _exit(0);
  }
  if (fork() == 0) {
    repeat((void*)1000);
    raise(SIGKILL);
  }
  if (fork() == 0) {
    repeat((void*)10000);
    execl("/bin/true", "true", NULL);
  }
  pthread_t threads[4];
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, repeat, (void*)200000);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
  while (wait(NULL) > 0) {
  }
  return 0;
}
