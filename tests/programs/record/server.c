/* Works, says so, and waits for a line; does that until its input ends. With an argument it then spins for ever. */
#include <stdio.h>

__attribute__((noipa)) long work(long v) { return v * 3 + 1; }

__attribute__((noipa)) int wait_for_request(void) {
  puts("ready");
  fflush(stdout);
  return getchar() + 1;
}

int main(int argc, char **argv) {
  long h = 1;
  do {
    for (int i = 0; i < 1000; i++) h = work(h);
  } while (wait_for_request());
  while (argc > 1) h = work(h);
}
