// Ways to switch tasks on Cortex-M.
#define PEND_SWITCH() (REG(0xe000ed04) = 1u << 28)
#define SAVE_V6 "stm r0!, {r4-r7}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n stm r0!, {r4-r7}\n"
#define LOAD_V6 "adds r0, #16\n ldm r0!, {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n" \
                "msr psp, r0\n subs r0, #32\n ldm r0!, {r4-r7}\n"
#define CURRENT(reg) "ldr " reg ", =current\n ldr " reg ", [" reg "]\n"

#if defined STYLE_function || defined STYLE_longjmp || defined STYLE_low

// It ends by a jump that looks like a tail call.
NAKED void systick_handler(void) { BARE("push {r4, lr}\n bl count_tick\n pop {r4}\n pop {r0}\n bx r0"); }

#ifdef STYLE_longjmp
#define MARK_SP 8
#include "switch_shared.h"
#else
NAKED static void swap(Task *from, Task *to) {
#ifdef STYLE_low  // for code that leaves r8-r11 alone
  BARE("push {r4-r7, lr}\n sub sp, #16\n mov r2, sp\n str r2, [r0]\n ldr r2, [r1]\n mov sp, r2\n add sp, #16\n pop {r4-r7, pc}");
#else
  BARE("push {r4-r7, lr}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n"
       "mov r2, sp\n str r2, [r0]\n ldr r2, [r1]\n mov sp, r2\n"
       "pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7, pc}");
#endif
}
FN static void yield(void) {
  Task *from = current;
  pick_next();
  swap(from, current);
}
static void create(int slot, void (*entry)(void)) {
  stacks[slot][STACK - 1] = (uintptr_t)entry;
  tasks[slot].saved[0] = (uintptr_t)&stacks[slot][STACK - 9];
}
#endif
FN static void start_scheduler(void) { start_timer(PERIOD), yield(); }

#else

FN void systick_handler(void) {
  count_tick();
  REG(0xe000e014) = PERIOD + (ticks & 31);
  PEND_SWITCH();
}
FN static void yield(void) { PEND_SWITCH(); ASM("dsb\n isb"); }

#if defined STYLE_tcb
#define SOFTWARE_FRAME 0
#else
#define SOFTWARE_FRAME 8
#endif
static void create(int slot, void (*entry)(void)) {
  stacks[slot][STACK - 2] = (uintptr_t)entry & ~1u;
  stacks[slot][STACK - 1] = 1u << 24;
  tasks[slot].saved[0] = (uintptr_t)&stacks[slot][STACK - 8 - SOFTWARE_FRAME];
}

#if defined STYLE_v6
// r8-r11 pass through low registers, the handler ends through r3, and the first task is simply jumped to.
NAKED void pendsv_handler(void) {
  BARE("mrs r0, psp\n subs r0, #32\n" CURRENT("r2") "str r0, [r2]\n" SAVE_V6
       "push {r3, lr}\n bl pick_next\n pop {r2, r3}\n" CURRENT("r2") "ldr r0, [r2]\n" LOAD_V6 "bx r3\n .ltorg");
}
NAKED static void start_first(void) {
  BARE(CURRENT("r2") "ldr r0, [r2]\n ldr r3, [r0, #56]\n adds r3, #1\n adds r0, #64\n msr psp, r0\n"
       "movs r0, #2\n msr control, r0\n isb\n cpsie i\n bx r3\n .ltorg");
}
#else
#if defined STYLE_tcb
// Registers go to the task's record, in pairs.
#define PAIRS(op) op " r4, r5, [r2, #4]\n" op " r6, r7, [r2, #12]\n" op " r8, r9, [r2, #20]\n" op " r10, r11, [r2, #28]\n"
#define SAVE "mrs r0, psp\n" CURRENT("r2") "str r0, [r2]\n" PAIRS("strd")
#define RESTORE CURRENT("r2") "ldr r0, [r2]\n msr psp, r0\n" PAIRS("ldrd")
#else
#define SAVE "mrs r0, psp\n stmdb r0!, {r4-r11}\n" CURRENT("r2") "str r0, [r2]\n"
#define RESTORE CURRENT("r2") "ldr r0, [r2]\n ldm r0!, {r4-r11}\n msr psp, r0\n"
#endif
#define EXIT "mvn lr, #2\n bx lr\n .ltorg"
#if defined STYLE_helpers
// Subroutines save and restore, and a hook runs after them.
NAKED void save_task(void) { BARE(SAVE "bx lr\n .ltorg"); }
NAKED void restore_task(void) { BARE(RESTORE "bx lr\n .ltorg"); }
NAKED void restore_and_exit(void) { BARE(RESTORE EXIT); }
FN void hook(void) { sink = crowded(1); }
NAKED void pendsv_handler(void) { BARE("bl save_task\n bl pick_next\n bl restore_task\n bl hook\n ldr pc, =0xfffffffd\n .ltorg"); }
NAKED void svc_handler(void) { BARE("bl restore_and_exit"); }
#else
NAKED void pendsv_handler(void) { BARE(SAVE "bl pick_next\n" RESTORE EXIT); }
NAKED void svc_handler(void) { BARE(RESTORE EXIT); }
#endif
NAKED static void start_first(void) { BARE("cpsie i\n svc 0\n b ."); }
#endif

FN static void start_scheduler(void) {
  disable_interrupts();
  REG(0xe000ed20) = 0x80c00000;  // SysTick can nest in PendSV
  pick_next();
  start_timer(PERIOD);
  start_first();
}

#endif
