// about: exec with an empty environment, through a script, a descriptor and /proc/self/exe, and one that fails
// build: gcc -O2 $SRC -o prog && printf '#!./prog  by script \n' > script && chmod +x script
// exit: 0
// calls: main 5
// calls: step 5
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((noipa)) void step(int argc, char **argv) {
  for (int i = 0; i < argc; i++) printf("[%s]", argv[i]);
  printf(" first free descriptor %d\n", dup(0));
  fflush(stdout);
}

int main(int argc, char **argv) {
  step(argc, argv);
  char *none[] = {0}, *last = argv[argc - 1];
  if (argc == 1 && (execl("./missing", "x", NULL) != -1 || errno != ENOENT)) return 1;
  if (argc == 1) execl("./script", "ignored", "1", NULL);
  if (!strcmp(last, "1")) execl("/proc/self/exe", "other name", "2", NULL);
  if (!strcmp(last, "2")) fexecve(open("prog", O_RDONLY | O_CLOEXEC), (char *[]){"by descriptor", "3", 0}, environ);
  if (!strcmp(last, "3")) execve("./prog", (char *[]){"bare", "4", 0}, none);
  return strcmp(last, "4") || environ[0];
}
