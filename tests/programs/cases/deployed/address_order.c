// about: the program lies below its heap, its libraries and its mappings, and /proc agrees with it on where it is
// build: gcc -O2 -pie $SRC -o prog
// build: gcc -O2 -pie -Wl,-z,max-page-size=0x200000 $SRC -o prog
// build: musl-gcc -O2 -pie $SRC -o prog
// exit: 0
// calls: main 1
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

static char own;

int main(void) {
  const unsigned long program = (unsigned long)&own;
  const void *mapped = mmap(0, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  printf("%d %d %d\n", program < (unsigned long)sbrk(0), program < getauxval(AT_BASE), program < (unsigned long)mapped);
  FILE *vector = fopen("/proc/self/auxv", "r");
  for (unsigned long entry[2]; fread(entry, sizeof entry, 1, vector) == 1;) {
    if (entry[0] == AT_ENTRY || entry[0] == AT_BASE) printf("%d\n", entry[1] == getauxval(entry[0]));
  }
}
