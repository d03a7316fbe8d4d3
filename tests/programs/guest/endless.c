// Firmware that never exits. With -DSLEEP it soon sleeps for good, and with -DLOCK_UP it makes QEMU abort.
#include "board.h"
#include "work.h"

FN static void stop(void) {
#if defined SLEEP
  for (;;) ASM("wfi");
#elif defined LOCK_UP
  ASM("cpsid f\n udf #0");
#endif
}

FN int main(void) {
  for (;;) sink = work(10), stop();
}
