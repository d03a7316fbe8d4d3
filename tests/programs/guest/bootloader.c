// A Cortex-M bootloader that resets the system once, and then starts the application that is loaded at 0x8000.
#include "board.h"

#ifdef APPLICATION

FN static void application_work(void) { ASM("nop"); }
FN int main(void) { return application_work(), 0; }

#else

FN static void reset_once(void) {
  if (REG(0x20008000)++ > 0) return;
  REG(0xe000ed0c) = 0x05fa0004;
  for (;;) {}
}
NAKED static void start_application(void) {
  BARE("mov r0, #0x8000\n ldr r1, [r0]\n msr msp, r1\n ldr r1, [r0, #4]\n add r1, r0\n bx r1");
}
FN int main(void) { return reset_once(), start_application(), 1; }

#endif
