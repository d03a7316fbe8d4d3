// Instructions that fault without touching memory, and handlers that do not simply resume, all under a timer.
// Labels named faulting_... mark instructions that never complete.
#include "board.h"

static volatile unsigned faults, ticks, recoveries, callbacks;
static Mark recovery;
static volatile int must_escape;

FN static void count_fault(void) { faults++; }
FN static void recovered(void) { recoveries++; }
FN static void callback(void) { callbacks++; }
static void (*volatile callback_pointer)(void) = callback;

#ifdef __arm__

NAKED static void refused(void) {
  BARE("movs r1, #0\n adds r0, #1\n faulting_division: udiv r0, r0, r1\n adds r0, #1\n faulting_udf: udf.w #0\n"
       "adds r0, #1\n faulting_coprocessor: .inst.w 0xee000110\n adds r1, #1\n faulting_pair: ldrd r2, r3, [r1]\n bx lr");
}
NAKED static void fatal(void) { BARE("adds r0, #1\n faulting_fatal: udf.w #1\n bx lr"); }
FN static void escape(void) { jump_to_mark(recovery); }
FN void on_fault(uint32_t *frame) {
  count_fault();
  frame[6] = must_escape ? (uint32_t)escape & ~1u : frame[6] + 4;
}
NAKED void fault_handler(void) { BARE("mov r0, sp\n b on_fault"); }

// This handler is in no table of the image, and ends by a tail call through a pointer.
FN static void timer_handler(void) { ticks++, callback_pointer(); }
__attribute__((aligned(256))) static void *volatile moved_table[16];
FN static void set_up(void) {
  for (int i = 0; i < 16; i++) moved_table[i] = vectors[i];
  moved_table[15] = timer_handler;
  REG(0xe000ed08) = (uint32_t)moved_table;
  REG(0xe000ed14) |= 0x10;  // trap on division by zero
  start_timer(97);
}

#else

NAKED static void refused(void) {
  BARE(".option push\n .option norvc\n addi a0, a0, 1\n faulting_csr: csrr a0, 0x7c0\n addi a0, a0, 1\n faulting_unimp: unimp\n"
       "addi a0, a0, 1\n faulting_custom: .word 0x0000000b\n li a1, 0\n faulting_atomic: amoadd.w a0, a0, (a1)\n ret\n .option pop");
}
NAKED static void fatal(void) { BARE("li a0, 0\n faulting_fatal: sw a0, 0(a0)\n ret"); }
FN static void timer_handler(void) { ticks++, start_timer(47), callback_pointer(); }
__attribute__((interrupt("machine"), aligned(4))) FN static void trap_entry(void) {
  intptr_t cause, pc;
  __asm__ volatile("csrr %0, mcause\n csrr %1, mepc" : "=r"(cause), "=r"(pc));
  if (cause < 0) return timer_handler();
  count_fault();
  if (must_escape) enable_interrupts(), jump_to_mark(recovery);
  __asm__ volatile("csrw mepc, %0" : : "r"(pc + 4));
}
FN static void set_up(void) { set_trap_vector(trap_entry), start_timer(47), enable_interrupts(); }

#endif

FN static void attempt(void) {
  must_escape = 1;
  set_mark(recovery) ? recovered() : fatal();
  must_escape = 0;
}

FN int main(void) {
  set_up();
  for (int i = 0; i < 200; i++) refused(), attempt();
  return !(faults == 1000 && recoveries == 200 && ticks > 50);
}
