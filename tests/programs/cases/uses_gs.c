// about: the program keeps its own data behind GS
// build: gcc -O2 $SRC -o prog
// exit: 0
// gap: unexplained
#include <asm/prctl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
  static long own[2] = {4, 2};
  syscall(SYS_arch_prctl, ARCH_SET_GS, own);
  long value;
  __asm__ volatile("mov %%gs:8, %0" : "=r"(value));
  printf("%ld\n", value);
}
