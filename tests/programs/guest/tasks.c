// A small kernel, built with one of many ways to switch tasks (-DSTYLE_...). main() first runs each job alone.
// Then three tasks with one entry function run them again under a fast timer, and a fourth reuses the first's stack.
#include "board.h"
#include "work.h"

#ifndef SCALE
#define SCALE 1
#endif
#ifndef PERIOD
#define PERIOD 211
#endif
enum { TASKS = 3, STACK = 384 };

typedef struct {
  uintptr_t saved[34];  // the stack pointer, or all registers
  volatile int done;
} Task;
static Task tasks[TASKS], boot_task;
Task *volatile current = &boot_task;
__attribute__((aligned(16))) static uintptr_t stacks[TASKS][STACK];
static volatile unsigned ticks, reused;

static void create(int slot, void (*entry)(void));
static void yield(void);

FN static void job_a(void) { sink = work(150 * SCALE); sink = 0; }
FN static void job_b(void) { sink = work(400 * SCALE); sink = 0; }
FN static void job_c(void) { sink = work(500 * SCALE); sink = 0; }
FN static void job_d(void) { sink = work(100 * SCALE); sink = 0; }
static void (*const volatile jobs[TASKS])(void) = {job_a, job_b, job_c};

#ifdef PAINTS
// Prints a line for the second and the third task, with a letter for each byte of its stack that it has written.
enum { PAINT = 0x5a5a5a5a };
static void paint_stacks(void) {
  for (int i = 0; i < TASKS; i++) {
    for (int word = 0; word < STACK - 40; word++) ((volatile uintptr_t *)stacks[i])[word] = PAINT;
  }
}
static inline void print_stack_use(void) {
  disable_interrupts();
  for (int i = 1; i < TASKS; i++) {
    int unused = 0;
    while (stacks[i][unused] == PAINT) unused++;
    for (unsigned byte = 0; byte < (STACK - unused) * sizeof(uintptr_t); byte++) print("x");
    print("\n");
  }
}
#else
static void paint_stacks(void) {}
static void print_stack_use(void) {}
#endif

FN static void finish(void) {
  current->done = 1;
  while (!(reused && tasks[0].done && tasks[1].done && tasks[2].done)) yield();
  print_stack_use();
  quit(ticks > 100);
}
FN static void task_main(void) { jobs[current - tasks](); finish(); quit(0); }
FN static void late_main(void) { job_d(); finish(); quit(0); }

FN void pick_next(void) {
  if (tasks[0].done && !reused && current != &tasks[0]) reused = 1, tasks[0].done = 0, create(0, late_main);
  current = current == &boot_task || current == &tasks[TASKS - 1] ? tasks : current + 1;
}
FN static void count_tick(void) {
#ifdef SHARES_CODE  // and so jumps to the very places where it has cut into tasks
  choose(ticks), forward_by_pointer(ticks);
#endif
  ticks++;
}

#ifdef CORTEX_A
#include "switch_cortex_a.h"
#elif defined __arm__
#include "switch_arm.h"
#else
#include "switch_riscv.h"
#endif

FN static void no_pause(void) {}

FN int main(void) {
  pause = no_pause;
  job_a(), job_b(), job_c(), job_d();
  pause = yield;
  paint_stacks();
  for (int i = 0; i < TASKS; i++) create(i, task_main);
  start_scheduler();
  return 1;
}
