// Ways to switch tasks on Cortex-A and Cortex-R.
FN void tick(void) { count_tick(), start_timer(PERIOD / 2 + (ticks & 31)); }
FN void tick_and_switch(void) { tick(), pick_next(); }
void restore(void);

#ifdef __aarch64__
// A frame has x0-x30 by number, then q0 and q1, ELR and SPSR.
#define FRAME 38
#define EACH(op) ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30\n" \
                 op " x\\r, [sp, #8 * \\r]\n .endr\n" op " q0, [sp, #256]\n" op " q1, [sp, #272]\n"
#define PUSH "sub sp, sp, #304\n" EACH("str") "mrs x0, elr_el1\n mrs x1, spsr_el1\n stp x0, x1, [sp, #288]\n"
#define POP "ldp x0, x1, [sp, #288]\n msr elr_el1, x0\n msr spsr_el1, x1\n" EACH("ldr") "add sp, sp, #304\n eret"
#define CURRENT "ldr x0, =current\n ldr x0, [x0]\n"
#ifdef STYLE_banked  // Tasks use SP_EL0, and handlers SP_EL1.
#define TASK_STATUS 4
#define TASK_STACK "msr spsel, #0\n"
#define HANDLER_STACK "msr spsel, #1\n"
#else
#define TASK_STATUS 5
#define TASK_STACK ""
#define HANDLER_STACK "ldr x0, =handler_stacks + 2048\n mov sp, x0\n"
#endif
#define SAVE TASK_STACK PUSH CURRENT "mov x1, sp\n str x1, [x0]\n" HANDLER_STACK
#define RESTORE TASK_STACK CURRENT "ldr x1, [x0]\n mov sp, x1\n" POP
#define ENTER_IRQ ""
#define PLAIN_IRQ PUSH "bl tick\n" POP
#define SVC_HANDLER sync_handler
#define INTERWORKING 0
#else
// A frame has r0-r12, lr, pc and the status.
#define FRAME 16
#define TASK_STATUS 0x1f
#define CURRENT "ldr r0, =current\n ldr r0, [r0]\n"
#define SAVE "srsdb sp!, #0x1f\n cps #0x1f\n push {r0-r12, lr}\n" CURRENT "str sp, [r0]\n cps #0x13\n"
#define RESTORE "cps #0x1f\n" CURRENT "ldr sp, [r0]\n pop {r0-r12, lr}\n rfeia sp!"
#define ENTER_IRQ "sub lr, lr, #4\n"
#define PLAIN_IRQ "sub lr, lr, #4\n push {r0-r3, r12, lr}\n bl tick\n ldm sp!, {r0-r3, r12, pc}^"
#define SVC_HANDLER svc_handler
#define INTERWORKING 1
#endif
#define HANDLER(name, text) ASM_FUNCTION(name, text)

#ifdef STYLE_longjmp

HANDLER(irq_handler, PLAIN_IRQ);
#include "switch_shared.h"
FN static void start_scheduler(void) { start_timer(PERIOD), enable_interrupts(), yield(); }

#else

HANDLER(irq_handler, ENTER_IRQ SAVE "bl tick_and_switch\n b restore");
HANDLER(SVC_HANDLER, SAVE "bl pick_next\n b restore");
HANDLER(restore, RESTORE);
FN static void yield(void) { ASM("svc 0"); }
static void create(int slot, void (*entry)(void)) {
  const uintptr_t is_thumb = (uintptr_t)entry & INTERWORKING;
  stacks[slot][STACK - 2] = (uintptr_t)entry - is_thumb;
  stacks[slot][STACK - 1] = TASK_STATUS | is_thumb << 5;
  tasks[slot].saved[0] = (uintptr_t)&stacks[slot][STACK - FRAME];
}
FN static void start_scheduler(void) { pick_next(), start_timer(PERIOD), restore(); }

#endif
