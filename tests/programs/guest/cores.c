// Three RISC-V harts share one queue of five tasks, which therefore move between them. main() first runs the job alone.
// Tasks are switched by each hart's timer. With -DBY_CALL they give way by a plain call instead, which lets other harts
// have the task as soon as its registers are saved.
#define HARTS 3
#include "board.h"

enum { TASKS = 5, STACK = 512, ROUNDS = 3000 };
typedef struct { Mark saved; volatile int is_taken; } Task;
static Task tasks[TASKS], boot_tasks[HARTS];
static Task *current[HARTS];
__attribute__((aligned(16))) uintptr_t stacks[TASKS][STACK], hart_stacks[HARTS][STACK];
static volatile unsigned sink, has_started, finished, next_turn;

static inline uintptr_t hart(void) { uintptr_t id; __asm__ volatile("csrr %0, mhartid" : "=r"(id)); return id; }
static void set_timer(void) { *(volatile uint64_t *)(0x2004000 + 8 * hart()) = *(volatile uint64_t *)0x200bff8 + 900 + 70 * hart(); }

// Under -icount, harts take turns at the timers' deadlines.
static void keep_timer_running(void) {
  uintptr_t pending;
  __asm__ volatile("csrr %0, mip" : "=r"(pending));
  if (pending & 0x80) set_timer();
}

FN static Task *take_task(void) {
  for (;;) {
    Task *task = &tasks[__atomic_fetch_add(&next_turn, 1, __ATOMIC_SEQ_CST) % TASKS];
    if (!__atomic_exchange_n(&task->is_taken, 1, __ATOMIC_SEQ_CST)) return current[hart()] = task;
  }
}

#ifdef BY_CALL
// The loop leaves time for another hart to take the old task.
NAKED static void swap(Task *from, Task *to) {
  BARE(MARK(STORE) "fence\n sw zero, 128(a0)\n li t0, 60\n 1: addi t0, t0, -1\n bnez t0, 1b\n mv a0, a1\n" MARK(LOAD) "ret");
}
FN static void give_way(void) {
  Task *from = current[hart()];
  keep_timer_running();
  if (from) swap(from, take_task());
  sink = 1;
}
static void create(int i, void (*entry)(void)) {
  tasks[i].saved[12] = (uintptr_t)&stacks[i][STACK], tasks[i].saved[13] = (uintptr_t)entry;
}
#else
#define EACH(op) ".irp r,1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" op "x\\r, 8*\\r(sp)\n .endr\n"
FN uintptr_t switch_tasks(uintptr_t frame) {
  Task *from = current[hart()];
  from->saved[0] = frame;
  __atomic_store_n(&from->is_taken, 0, __ATOMIC_SEQ_CST);
  Task *to = take_task();
  set_timer();
  return to->saved[0];
}
NAKED static void trap_entry(void) {
  BARE("addi sp, sp, -256\n" EACH(STORE) "csrr t0, mepc\n sd t0, 0(sp)\n mv a0, sp\n csrr sp, mscratch\n call switch_tasks\n"
       "mv sp, a0\n ld t0, 0(sp)\n csrw mepc, t0\n" EACH(LOAD) "addi sp, sp, 256\n mret");
}
FN static void give_way(void) { sink = 1; }
static void create(int i, void (*entry)(void)) {
  stacks[i][STACK - 32] = (uintptr_t)entry, tasks[i].saved[0] = (uintptr_t)&stacks[i][STACK - 32];
}
#endif

FN static void spin(int rounds) { while (rounds--) sink = rounds; }
FN static void step(int i) { spin(i % 32); if (i % 8 == 0) give_way(); sink = 2; }
FN static void job(int rounds) { for (int i = 0; i < rounds; i++) step(i); sink = 3; }
FN static void finish(void) {
  if (__atomic_add_fetch(&finished, 1, __ATOMIC_SEQ_CST) == TASKS) quit(1);
  for (;;) give_way();
}
#define TASK(n) FN static void task_##n(void) { job(ROUNDS); finish(); quit(0); }
TASK(0) TASK(1) TASK(2) TASK(3) TASK(4)

FN void run_tasks(void) {
  while (!has_started) keep_timer_running();
  current[hart()] = &boot_tasks[hart()];
#ifdef BY_CALL
  give_way();
#else
  set_trap_vector(trap_entry), set_timer();
  __asm__ volatile("csrw mscratch, %0\n csrw mie, %1" : : "r"(&hart_stacks[hart()][STACK / 2]), "r"(0x80));
  enable_interrupts();
#endif
  for (;;) ASM("wfi");
}

FN int main(void) {
  job(ROUNDS);
  create(0, task_0), create(1, task_1), create(2, task_2), create(3, task_3), create(4, task_4);
  __atomic_store_n(&has_started, 1, __ATOMIC_SEQ_CST);
  run_tasks();
  return 1;
}
