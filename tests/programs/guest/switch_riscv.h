// Ways to switch tasks on RISC-V. A frame has x1 and x5-x31 by number, mepc in word 0 and mstatus in word 3.
#define EACH(op, base, list) ".irp r," list "\n" op "x\\r, " WORD "*\\r(" base ")\n .endr\n"
#define MOST "1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30"
#define CURRENT(reg) "la " reg ", current\n" LOAD reg ", (" reg ")\n"
#define SAVE_CSRS(base) "csrr t0, mepc\n" STORE "t0, 0(" base ")\n csrr t0, mstatus\n" STORE "t0, 3*" WORD "(" base ")\n"
#define LOAD_CSRS(base) LOAD "t0, 0(" base ")\n csrw mepc, t0\n" LOAD "t0, 3*" WORD "(" base ")\n csrw mstatus, t0\n"
#define MACHINE_MODE_AND_ENABLED 0x1880

FN static void tick(void) { count_tick(), start_timer(PERIOD / 2 + (ticks & 31)); }

#if defined STYLE_function || defined STYLE_longjmp || defined STYLE_inside || defined STYLE_inline

#ifdef STYLE_longjmp
#define MARK_SP 12
#include "switch_shared.h"
#else
#ifdef STYLE_inline
// The switch is in the middle of a function, which goes on to call others.
FN static void after_switch(void) { sink = 4; }
FN static void reschedule(void) {
  register Task *from __asm__("a0") = current;
  Task *volatile old = from;
  pick_next();
  from = old;
  register Task *to __asm__("a1") = current;
  __asm__ volatile("la ra, 1f\n" MARK(STORE) "mv a0, a1\n" MARK(LOAD) "jr ra\n 1:"
                   : "+r"(from), "+r"(to) : : "ra", "t0", "t1", "t2", "t3", "t4", "t5", "t6", "a2", "a3", "a4", "a5", "a6", "a7", "memory");
  after_switch();
  sink = 5;
}
#else
NAKED static void swap(Task *from, Task *to) { BARE(MARK(STORE) "mv a0, a1\n" MARK(LOAD) "ret"); }
FN static void reschedule(void) {
  Task *from = current;
  pick_next();
  swap(from, current);
}
#endif
FN static void yield(void) { disable_interrupts(), reschedule(), enable_interrupts(); }
NAKED static void launch(void) { BARE("csrsi mstatus, 8\n jr s1"); }
static void create(int slot, void (*entry)(void)) {
  tasks[slot].saved[1] = (uintptr_t)entry;
  tasks[slot].saved[12] = (uintptr_t)&stacks[slot][STACK];
  tasks[slot].saved[13] = (uintptr_t)launch;
}
#endif

__attribute__((interrupt("machine"), aligned(4))) FN static void trap_entry(void) {
  tick();
#ifdef STYLE_inside
  // The task sleeps inside its handler.
  uintptr_t pc, status;
  __asm__ volatile("csrr %0, mepc\n csrr %1, mstatus" : "=r"(pc), "=r"(status));
  reschedule();
  __asm__ volatile("csrw mepc, %0\n csrw mstatus, %1" : : "r"(pc), "r"(status));
#endif
}
FN static void start_scheduler(void) {
  set_trap_vector(trap_entry);
  start_timer(PERIOD), enable_interrupts(), yield();
}

#else

FN void dispatch(uintptr_t *frame, intptr_t cause) {
  if (cause < 0) tick();
  else if (cause == 11) frame[0] += 4;
  else quit(0);
  pick_next();
}

#ifdef STYLE_tcb
// Registers go to the task's record, which mscratch points at, and the handler has a stack of its own.
#define RESTORE CURRENT("t6") "csrw mscratch, t6\n" LOAD_CSRS("t6") EACH(LOAD, "t6", "2," MOST ",31") "mret"
NAKED static void trap_entry(void) {
  BARE("csrrw t6, mscratch, t6\n" EACH(STORE, "t6", "2," MOST) "csrr t0, mscratch\n" STORE "t0, 31*" WORD "(t6)\n"
       SAVE_CSRS("t6") "la sp, boot_stack + 256 * " WORD "\n mv a0, t6\n csrr a1, mcause\n call dispatch\n" RESTORE);
}
static void create(int slot, void (*entry)(void)) {
  tasks[slot].saved[0] = (uintptr_t)entry;
  tasks[slot].saved[2] = (uintptr_t)&stacks[slot][STACK];
  tasks[slot].saved[3] = MACHINE_MODE_AND_ENABLED;
}
#else
#define SAVE "addi sp, sp, -32*" WORD "\n" EACH(STORE, "sp", MOST ",31") CURRENT("t0") STORE "sp, (t0)\n"
#define RESTORE CURRENT("t0") LOAD "sp, (t0)\n" LOAD_CSRS("sp") EACH(LOAD, "sp", MOST ",31") "addi sp, sp, 32*" WORD "\n mret"
#ifdef STYLE_interrupt_stack
// The handler borrows a stack (the far end of the first task's), and comes back from it just as a function does after alloca.
#define DISPATCH "mv s0, sp\n la sp, stacks + 128 * " WORD "\n call dispatch\n mv sp, s0\n"
#else
#define DISPATCH "call dispatch\n"
#endif
NAKED static void trap_entry(void) { BARE(SAVE SAVE_CSRS("sp") "mv a0, sp\n csrr a1, mcause\n" DISPATCH "j restore"); }
static void create(int slot, void (*entry)(void)) {
  uintptr_t *frame = &stacks[slot][STACK - 32];
  frame[0] = (uintptr_t)entry;
  frame[3] = MACHINE_MODE_AND_ENABLED;
  tasks[slot].saved[0] = (uintptr_t)frame;
}
#endif
NAKED void restore(void) { BARE(RESTORE); }

#ifdef STYLE_mixed
// A task that yields makes up a trap's frame, so it may be resumed by a handler, and may resume a preempted task.
NAKED static void yield(void) {
  BARE("csrci mstatus, 8\n" SAVE STORE "ra, 0(sp)\n li t0, 0x1880\n" STORE "t0, 3*" WORD "(sp)\n call pick_next\n j restore");
}
#else
FN static void yield(void) { ASM("ecall"); }
#endif

FN static void start_scheduler(void) {
  __asm__ volatile("csrw mtvec, %0" : : "r"(trap_entry));
  pick_next();
  start_timer(PERIOD);
  restore();
}

#endif
