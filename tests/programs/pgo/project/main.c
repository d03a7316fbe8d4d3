/* Takes its number of rounds from stdin. */
#include <stdio.h>

unsigned run_filters(unsigned rounds);

int main(void) {
  unsigned rounds = 0;
  if (scanf("%u", &rounds) != 1) return 1;
  printf("%u\n", run_filters(rounds));
  return 0;
}
