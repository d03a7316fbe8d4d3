// A random tree of threads, forks, vforks, execs, signals and dlopens.
//
//     random_tree TOTALS PLUGIN SEED BUDGET
//
// Each of three functions adds one to its own word of the file TOTALS, which every process maps. So the file holds the
// true number of calls, however the threads and signals happened to fall. Built with -DPLUGIN, this is the plugin.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNTED(name, index) \
  __attribute__((noipa)) void name(uint64_t *totals) { __atomic_fetch_add(&totals[index], 1, __ATOMIC_RELAXED); }

#ifdef PLUGIN
COUNTED(plugin_step, 2)
#else
COUNTED(step, 0)
COUNTED(handler_step, 1)

static uint64_t *totals;
static char **arguments;
// A child must not inherit the loader in the middle of its work.
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

// A thread or process does random things, and shares its budget among those that it starts.
struct actor {
  uint64_t seed;
  unsigned budget;
};

static void act(struct actor self);

static void require(int holds, const char *what) {
  if (holds) return;
  perror(what);
  _exit(1);
}

static unsigned below(struct actor *self, unsigned limit) {
  self->seed = self->seed * 6364136223846793005u + 1442695040888963407u;
  return (self->seed >> 33) % limit;
}

static struct actor split(struct actor *self) {
  const unsigned share = below(self, self->budget / 2 + 1);
  self->budget -= share;
  return (struct actor){below(self, ~0u), share};
}

static void work(unsigned steps) {
  while (steps-- > 0) step(totals);
}

static void on_signal(int signal) {
  (void)signal;
  handler_step(totals);
}

// pthread_exit loads the unwinder, unless a backtrace has done so.
static void exit_thread(void) {
  void *frame;
  pthread_mutex_lock(&loading);
  backtrace(&frame, 1);
  pthread_mutex_unlock(&loading);
  pthread_exit(NULL);
}

static void *thread_main(void *argument) {
  const struct actor self = *(struct actor *)argument;
  free(argument);
  act(self);
  if (self.seed % 2) exit_thread();
  return NULL;
}

static pthread_t start_thread(struct actor actor) {
  struct actor *copy = malloc(sizeof *copy);
  *copy = actor;
  pthread_t thread;
  require((errno = pthread_create(&thread, NULL, thread_main, copy)) == 0, "pthread_create");
  return thread;
}

static void wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, __WALL) != child) require(errno == EINTR, "waitpid");
  if (status != 0) fprintf(stderr, "a child ended with status %#x\n", status), _exit(1);
}

struct command {
  char seed[24], budget[12], *words[6];
};

static void write_command(struct command *command, struct actor actor) {
  *command = (struct command){.words = {arguments[0], arguments[1], arguments[2], command->seed, command->budget}};
  sprintf(command->seed, "%llu", (unsigned long long)actor.seed);
  sprintf(command->budget, "%u", actor.budget);
}

static void stop_timer(void) { setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL); }

static pid_t fork_outside_loader(void) {
  pthread_mutex_lock(&loading);
  const pid_t child = fork();
  pthread_mutex_unlock(&loading);
  require(child >= 0, "fork");
  return child;
}

enum fork_kind { PLAIN, THEN_EXEC, ORPHAN };

static pid_t start_fork(struct actor actor, enum fork_kind kind) {
  const pid_t child = fork_outside_loader();
  if (child != 0) return child;
  if (kind == ORPHAN && fork_outside_loader() != 0) _exit(0);
  if (kind == THEN_EXEC) {
    struct command command;
    write_command(&command, actor);
    work(7);
    execv("/no/such/program", command.words);
    execv(actor.seed % 2 ? "/proc/self/exe" : arguments[0], command.words);
    require(0, "execv");
  }
  act(actor);
  _exit(0);
}

static pid_t start_vfork(struct actor actor) {
  struct command command;
  write_command(&command, actor);
  const pid_t child = vfork();
  require(child >= 0, "vfork");
  if (child != 0) return child;
  work(5);
  // The child clones while its creator has not returned.
  if (actor.seed % 3 == 0) {
    const pid_t grandchild = vfork();
    if (grandchild == 0) work(3), _exit(0);
    wait_for(grandchild);
  }
  if (actor.seed % 4 != 0) execv(arguments[0], command.words), _exit(1);
  _exit(0);
}

static pid_t start_spawn(struct actor actor) {
  struct command command;
  write_command(&command, actor);
  pid_t child;
  require((errno = posix_spawn(&child, arguments[0], NULL, NULL, command.words, environ)) == 0, "posix_spawn");
  return child;
}

static int clone_main(void *steps) {
  work((uintptr_t)steps);
  return 0;
}

// A process that shares memory, and has no thread-local storage of its own.
static void run_clone(unsigned steps) {
  enum { SIZE = 1 << 18 };
  char *stack = malloc(SIZE);
  const pid_t child = clone(clone_main, stack + SIZE, CLONE_VM, (void *)(uintptr_t)steps);
  require(child > 0, "clone");
  work(steps);
  wait_for(child);
  free(stack);
}

static void use_plugin(unsigned steps) {
  pthread_mutex_lock(&loading);
  void *plugin = dlopen(arguments[2], RTLD_NOW);
  require(plugin != NULL, "dlopen");
  void (*plugin_step)(uint64_t *) = dlsym(plugin, "plugin_step");
  pthread_mutex_unlock(&loading);
  while (steps-- > 0) plugin_step(totals);
  pthread_mutex_lock(&loading);
  dlclose(plugin);
  pthread_mutex_unlock(&loading);
}

static void act(struct actor self) {
  enum { MOST = 6 };
  pthread_t threads[MOST];
  pid_t children[MOST];
  unsigned thread_count = 0, child_count = 0;
  for (; self.budget > 0; self.budget--) {
    const unsigned choice = below(&self, 12), steps = below(&self, 2000);
    if (choice < 3 && thread_count < MOST) {
      threads[thread_count++] = start_thread(split(&self));
    } else if (choice >= 3 && choice < 7 && child_count < MOST) {
      const struct actor child = split(&self);
      children[child_count++] = choice == 3   ? start_vfork(child)
                                : choice == 4 ? start_spawn(child)
                                              : start_fork(child, steps % 3);
    } else if (choice == 7) {
      use_plugin(steps);
    } else if (choice == 8) {
      pthread_kill(thread_count > 0 ? threads[steps % thread_count] : pthread_self(), SIGUSR1);
    } else if (choice == 9) {
      run_clone(steps);
    } else {
      work(steps);
    }
  }
  work(below(&self, 100));
  while (thread_count > 0) pthread_join(threads[--thread_count], NULL);
  while (child_count > 0) wait_for(children[--child_count]);
}

int main(int count, char **words) {
  require(count == 5, "usage");
  arguments = words;
  const int file = open(words[1], O_RDWR | O_CLOEXEC);
  totals = mmap(NULL, 3 * sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  require(totals != MAP_FAILED, words[1]);
  const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGUSR1, &action, NULL);
  sigaction(SIGALRM, &action, NULL);
  const struct actor self = {strtoull(words[3], NULL, 10), atoi(words[4])};
  // No child inherits the timer, so none execs with a signal on its way.
  if (self.seed % 2) setitimer(ITIMER_REAL, &(struct itimerval){{0, 700}, {0, 700}}, NULL);
  act(self);
  stop_timer();
  return 0;
}
#endif
