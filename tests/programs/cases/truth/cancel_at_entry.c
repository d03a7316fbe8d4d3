// about: threads are cancelled just as they enter a blocking call; musl decides by the address that was interrupted
// needs: musl-tools
// build: musl-gcc -O2 -static $SRC -o prog
// build: musl-gcc -O2 $SRC -o prog
// exit: 0
// calls: waiter 1000
// calls: count_cleanup 1000
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#define FN __attribute__((noipa))
enum { kRounds = 1000 };

static sem_t is_held, is_cancelled;
static sigset_t timer;

/* Stands for a preemption: wherever the thread is, it stays there until the cancel has been sent. */
static void hold(int signal) {
  sem_post(&is_held);
  while (sem_trywait(&is_cancelled)) sched_yield();
}

FN void count_cleanup(void *count) { ++*(int *)count; }

static int cleaned;
FN void *waiter(void *round) {
  pthread_cleanup_push(count_cleanup, &cleaned);
  pthread_sigmask(SIG_UNBLOCK, &timer, 0);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30}, 0);
  for (volatile long spin = (long)round * 37 % 1000 * (1 + (long)round % 128); spin > 0; spin--) {}
  open("pipe", O_RDONLY); /* nobody opens the other end */
  pthread_cleanup_pop(0);
  return 0;
}

int main(void) {
  struct sigaction action = {.sa_handler = hold, .sa_flags = SA_RESTART};
  for (unsigned i = 0; i < sizeof action.sa_mask; i++) ((char *)&action.sa_mask)[i] = -1; /* musl's own signals too */
  sigaction(SIGALRM, &action, 0);
  sigaddset(&timer, SIGALRM);
  pthread_sigmask(SIG_BLOCK, &timer, 0);
  sem_init(&is_held, 0, 0), sem_init(&is_cancelled, 0, 0);
  mkfifo("pipe", 0600);
  for (long round = 0; round < kRounds; round++) {
    pthread_t thread;
    pthread_create(&thread, 0, waiter, (void *)round);
    sem_wait(&is_held);
    pthread_cancel(thread);
    sem_post(&is_cancelled);
    if (pthread_timedjoin_np(thread, 0, &(struct timespec){time(0) + 4})) return printf("lost in round %ld\n", round), 3;
  }
  unlink("pipe");
  printf("%d cleaned up\n", cleaned);
}
