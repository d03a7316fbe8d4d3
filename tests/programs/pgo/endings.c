/* Ends in the way that its argument names. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int started;

static void* spin(void* unused) {
  for (;;) started = 1;
}

static void* nothing(void* unused) { return NULL; }

int main(int argc, char** argv) {
  const char* way = argv[1];
  pthread_t thread;
  if (strcmp(way, "exit") == 0) exit(3);
  if (strcmp(way, "_exit") == 0) _exit(4);
  if (strcmp(way, "exec") == 0) execl("/bin/true", "true", NULL);
  if (strcmp(way, "killed") == 0) {
    execl("/no/such/program", "none", NULL);
    if (vfork() == 0) _exit(0);
    raise(SIGKILL);
  }
  if (strcmp(way, "joined") == 0) {
    pthread_create(&thread, NULL, nothing, NULL);
    pthread_join(thread, NULL);
  }
  if (strcmp(way, "spinning") == 0) {
    pthread_create(&thread, NULL, spin, NULL);
    while (!started) {
    }
  }
  printf("%lu\n", getauxval(AT_SECURE));
  fflush(stdout);
  if (strcmp(way, "wait") == 0) getchar();
  return 0;
}
