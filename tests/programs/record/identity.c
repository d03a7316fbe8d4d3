/* Prints what a program can learn about itself, without what differs from one run to the next. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

extern char _start[];

static void show_file(const char *path) {
  FILE *file = fopen(path, "r");
  for (int c; (c = getc(file)) != EOF;) putchar(c ? c : '|');
  fclose(file);
  putchar('\n');
}

static int show_module(struct dl_phdr_info *info, size_t size, void *data) {
  printf("module %s\n", info->dlpi_name);
  return 0;
}

int main(int argc, char **argv) {
  for (int i = 0; i < argc; i++) printf("argument %s\n", argv[i]);
  for (char **entry = environ; *entry; entry++) puts(*entry);
  show_file("/proc/self/environ");
  show_file("/proc/self/cmdline");
  show_file("/proc/self/comm");
  printf("%s %s %d\n", realpath("/proc/self/exe", 0), (char *)getauxval(AT_EXECFN), getauxval(AT_ENTRY) == (long)_start);
  struct stat by_name, by_descriptor;
  int self = open("/proc/self/exe", O_RDONLY);
  stat("/proc/self/exe", &by_name);
  fstat(self, &by_descriptor);
  printf("descriptor %d, inodes %lu %lu\n", self, by_name.st_ino, by_descriptor.st_ino);
  DIR *descriptors = opendir("/proc/self/fd");
  for (struct dirent *entry; (entry = readdir(descriptors));) puts(entry->d_name);
  dl_iterate_phdr(show_module, 0);
  Dl_info info;
  if (dladdr(dlsym(RTLD_NEXT, "getpid"), &info)) printf("%s %s\n", info.dli_fname, info.dli_sname);
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, 0, &blocked);
  for (int signal = 1; signal < 32; signal++) {
    struct sigaction action;
    sigaction(signal, 0, &action);
    printf("%d:%p:%x ", sigismember(&blocked, signal), action.sa_handler, action.sa_flags);
  }
}
