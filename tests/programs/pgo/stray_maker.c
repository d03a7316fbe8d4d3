#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The child either runs `body` or returns 0. */
int make_child(const char* way, int (*body)(void*), void* argument) {
  static _Alignas(16) char stack[1 << 16];
  if (strcmp(way, "fork") == 0) return fork();
  if (strcmp(way, "_Fork") == 0) return _Fork();
  if (strcmp(way, "syscall") == 0) return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (strcmp(way, "assembly") == 0) {
    long result = SYS_fork;
    __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11", "memory");
    return result;
  }
  return clone(body, stack + sizeof stack, SIGCHLD | (strcmp(way, "thread") == 0 ? CLONE_VM : 0), argument);
}
