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

#ifdef CORTEX_A

void refused(void), fatal(void);
FN static void escape(void) { jump_to_mark(recovery); }
FN uintptr_t on_fault(uintptr_t address) { return count_fault(), must_escape ? (uintptr_t)escape : address + 4; }
FN void timer_handler(void) { ticks++, start_timer(47), callback_pointer(); }
FN static void set_up(void) { start_timer(47), enable_interrupts(); }
#ifdef __aarch64__
#define SCRATCH(op) ".irp r,0,1,2,3,4,5,6,7,8,30\n" op " x\\r, [sp, #8 * \\r]\n .endr\n"
#define HANDLE(text) "sub sp, sp, #256\n" SCRATCH("str") text SCRATCH("ldr") "add sp, sp, #256\n eret"
ASM_FUNCTION(refused, "add x0, x0, #1\n faulting_udf: udf #0\n add x0, x0, #1\n faulting_register: mrs x0, scr_el3\n"
                      "faulting_unallocated: .inst 0x02000000\n mov x1, #-1\n faulting_load: ldr x0, [x1]\n ret");
ASM_FUNCTION(fatal, "mov x1, #-1\n faulting_fatal: stp x0, x0, [x1]\n ret");
ASM_FUNCTION(sync_handler, HANDLE("mrs x0, elr_el1\n bl on_fault\n msr elr_el1, x0\n"));
ASM_FUNCTION(irq_handler, HANDLE("bl timer_handler\n"));
#else
#define HANDLE(back, text) "sub lr, lr, #" back "\n push {r0-r3, r12, lr}\n" text "ldm sp!, {r0-r3, r12, pc}^"
#define FAULT "mov r0, lr\n bl on_fault\n str r0, [sp, #20]\n"
ASM_FUNCTION(refused, "add r0, r0, #1\n faulting_udf: udf #0\n add r0, r0, #1\n faulting_register: mrc p15, 7, r0, c9, c9, 7\n"
                      "faulting_coprocessor: .inst 0xee000110\n mov r1, #0xf0000000\n faulting_load: ldm r1, {r2, r3}\n bx lr");
ASM_FUNCTION(fatal, "mov r1, #0xf0000000\n faulting_fatal: str r0, [r1]\n bx lr");
ASM_FUNCTION(undefined_handler, HANDLE("4", FAULT));
ASM_FUNCTION(abort_handler, HANDLE("8", FAULT));
ASM_FUNCTION(irq_handler, HANDLE("4", "bl timer_handler\n"));
#endif

#elif defined __arm__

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
