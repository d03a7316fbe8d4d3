// Three Cortex-A cores share one queue of five tasks, and each core's timer switches between them. As in cores.c,
// main() first runs the job alone. It builds for A32 and for AArch64.
#include "board.h"

enum { CORES = 3, TASKS = 5, STACK = 512, ROUNDS = 3000 };
typedef struct { uintptr_t frame; volatile int is_taken; } Task;
static Task tasks[TASKS], boot_tasks[CORES];
static Task *current[CORES];
__attribute__((aligned(16))) uintptr_t stacks[TASKS][STACK], core_stacks[CORES][STACK];
static volatile unsigned sink, finished, next_turn;
void start_core(uintptr_t function, uintptr_t number, void (*entry)(void), void *stack), second_start(void);

// A handler saves a frame on the task's stack, and calls switch_tasks() on the core's own.
#ifdef __aarch64__
#define CPU_ON 0xc4000003
#define FRAME 34
#define TASK_STATUS 4
#define READ_CORE "mrs %0, mpidr_el1"
#define EACH(op) ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30\n" \
                 op " x\\r, [sp, #8 * \\r]\n .endr\n"
ASM_FUNCTION(irq_handler, "msr spsel, #0\n sub sp, sp, #272\n" EACH("str") "mrs x0, elr_el1\n mrs x1, spsr_el1\n"
             "stp x0, x1, [sp, #256]\n mov x0, sp\n msr spsel, #1\n bl switch_tasks\n msr spsel, #0\n mov sp, x0\n"
             "ldp x0, x1, [sp, #256]\n msr elr_el1, x0\n msr spsr_el1, x1\n" EACH("ldr") "add sp, sp, #272\n eret");
ASM_FUNCTION(second_start, "mov sp, x0\n adr x1, vectors\n msr vbar_el1, x1\n mov x1, #3 << 20\n msr cpacr_el1, x1\n"
             "bl run_tasks");
ASM_FUNCTION(wait_for_tasks, "sub x0, sp, #2048\n msr spsel, #0\n mov sp, x0\n msr daifclr, #2\n 1: wfi\n b 1b");
#else
#define CPU_ON 0x84000003
#define FRAME 16
#define TASK_STATUS 0x1f
#define READ_CORE "mrc p15, 0, %0, c0, c0, 5"
ASM_FUNCTION(irq_handler, "sub lr, lr, #4\n srsdb sp!, #0x1f\n cps #0x1f\n push {r0-r12, lr}\n mov r0, sp\n cps #0x13\n"
             "bl switch_tasks\n cps #0x1f\n mov sp, r0\n pop {r0-r12, lr}\n rfeia sp!");
ASM_FUNCTION(second_start, "mov sp, r0\n sub r0, #1024\n cps #0x1f\n mov sp, r0\n ldr r0, =_start\n"
             "mcr p15, 0, r0, c12, c0, 0\n bl run_tasks");
ASM_FUNCTION(wait_for_tasks, "cpsie i\n 1: wfi\n b 1b");
#endif
ASM_FUNCTION(start_core, "hvc #0\n"
#ifdef __aarch64__
             "ret");
#else
             "bx lr");
#endif
void wait_for_tasks(void);

static inline uintptr_t core(void) { uintptr_t id; __asm__ volatile(READ_CORE : "=r"(id)); return id & 3; }
static inline unsigned add_one(volatile unsigned *count) { return __atomic_add_fetch(count, 1, __ATOMIC_SEQ_CST); }

FN uintptr_t switch_tasks(uintptr_t frame) {
  current[core()]->frame = frame;
  __atomic_store_n(&current[core()]->is_taken, 0, __ATOMIC_SEQ_CST);
  Task *to;
  do to = &tasks[add_one(&next_turn) % TASKS];
  while (__atomic_exchange_n(&to->is_taken, 1, __ATOMIC_SEQ_CST));
  current[core()] = to;
  start_timer(900 + 70 * core());
  return to->frame;
}

FN static void spin(int rounds) { while (rounds--) sink = rounds; }
FN static void step(int i) { spin(i % 32); sink = 2; }
FN static void job(int rounds) { for (int i = 0; i < rounds; i++) step(i); sink = 3; }
FN static void finish(void) {
  if (add_one(&finished) == TASKS) quit(1);
  for (;;) ASM("wfi");
}
#define TASK(n) FN static void task_##n(void) { job(ROUNDS); finish(); quit(0); }
TASK(0) TASK(1) TASK(2) TASK(3) TASK(4)

FN void run_tasks(void) {
  current[core()] = &boot_tasks[core()];
  start_timer(900);
  wait_for_tasks();
  quit(0);
}

static void create(int i, void (*entry)(void)) {
  stacks[i][STACK - 2] = (uintptr_t)entry, stacks[i][STACK - 1] = TASK_STATUS;
  tasks[i].frame = (uintptr_t)&stacks[i][STACK - FRAME];
}

FN int main(void) {
  job(ROUNDS);
  create(0, task_0), create(1, task_1), create(2, task_2), create(3, task_3), create(4, task_4);
  for (int i = 1; i < CORES; i++) start_core(CPU_ON, i, second_start, &core_stacks[i][STACK]);
  run_tasks();
  return 1;
}
