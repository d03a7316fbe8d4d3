// One thread with known stretches: a critical section of 203 instructions, 20 sleeps of a millisecond each, and with
// -DCRASH a store that faults at last. -DHELPERS adds a longer critical section, which helper functions begin and end.
#include "board.h"

static volatile unsigned ticks, sink;

#ifdef __arm__
// 201 instructions.
NAKED static void delay(void) { BARE("movs r0, #99\n nop\n 1: subs r0, #1\n bne 1b\n bx lr"); }
NAKED static void critical(void) { BARE("push {r4, lr}\n cpsid i\n bl delay\n cpsie i\n pop {r4, pc}"); }
NAKED static void brief(void) { BARE("movs r0, #0x80\n msr basepri, r0\n movs r0, #0\n msr basepri, r0\n bx lr"); }
#define NO_MEMORY 0x70000000
FN void systick_handler(void) { ticks++, stop_timer(); }
FN void fault_handler(void) { quit(1); }
static void set_up(void) {}
static void wake_in_a_millisecond(void) {
  start_timer(25000);
  while (REG(0xe000e018) == 0) {}
  REG(0xe000e014) = 0;  // so that it fires once
}
#else
NAKED static void delay(void) { BARE("li a0, 99\n nop\n 1: addi a0, a0, -1\n bnez a0, 1b\n ret"); }
NAKED static void critical(void) { BARE("mv t1, ra\n csrrci t2, mstatus, 8\n jal delay\n csrw mstatus, t2\n mv ra, t1\n ret"); }
#define NO_MEMORY 0x20000
FN static void brief(void) { disable_interrupts(), enable_interrupts(); }
__attribute__((interrupt("machine"), aligned(4))) FN static void trap_entry(void) {
  intptr_t cause;
  __asm__ volatile("csrr %0, mcause" : "=r"(cause));
  if (cause >= 0) quit(1);
  ticks++, stop_timer();
}
static void set_up(void) { set_trap_vector(trap_entry), enable_interrupts(); }
static void wake_in_a_millisecond(void) { start_timer(10000); }
#endif

FN static void enter_critical(void) { disable_interrupts(); }
FN static void leave_critical(void) { enable_interrupts(); }
FN static void update(void) {
  sink = 4;
  enter_critical();  // the longest stretch begins
  delay(), delay();
  leave_critical();
  sink = 5;
}

FN static void nap(void) { wake_in_a_millisecond(); ASM("wfi"); sink = ticks; }
FN static void warm_up(void) { for (int i = 0; i < 10; i++) nap(), brief(); }
FN static void measured(void) { critical(); for (int i = 0; i < 10; i++) nap(), delay(); }
FN static void cool_down(void) { delay(), sink = 1; }
FN static void bad_store(void) {
  sink = 2;
  REG(NO_MEMORY) = 1;  // the faulting line
  sink = 3;
}

FN int main(void) {
  set_up(), warm_up(), measured(), cool_down();
#ifdef HELPERS
  update();
#endif
#ifdef CRASH
  bad_store();
#endif
  return ticks != 20;
}
