// Cortex-M3, where the kernel idles inside PendSV, as ThreadX does: the handler waits in a loop until the tick has made
// a task ready. The loop has a label of its own, and is still part of the handler.
// build: arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -O2 -g -fno-optimize-sibling-calls -ffreestanding -nostdlib -Wl,-n,-e,reset,--section-start=.vectors=0,-Ttext=0x400,-Tdata=0x20000000 $SRC -o prog
// run: qemu-system-arm -M mps2-an385 -nic none -display none -monitor none -serial none -semihosting -icount shift=5,sleep=off -kernel ./prog
// tasks: 2
// interrupts: 2
// thread: sensor switches=100..101
// thread: logger switches=100..101
// calls: nap 200
// stack: sensor;nap
// stack: logger;nap
// stack: on_pendsv;wait_for_task
// never: sensor;wait_for_task
// never: wait_for_task;nap
#include <stdint.h>
#define FN __attribute__((noipa, used))
#define REG(a) (*(volatile uint32_t *)(a))

static uint64_t main_stack[128], task_stack[2][128];
static uint32_t *saved_sp[2];
uint32_t **volatile running, **volatile ready;
static volatile unsigned turns, naps;

FN static void quit(int ok) {
  register uint32_t op __asm__("r0") = 0x18, why __asm__("r1") = ok ? 0x20026 : 0x20023;
  for (;;) __asm__ volatile("bkpt 0xab" : : "r"(op), "r"(why));
}

FN static void nap(void) {
  if (++naps == 200) quit(1);
  REG(0xe000ed04) = 1u << 28;
  __asm__ volatile("isb" ::: "memory");
}
FN static void sensor(void) { for (;;) nap(); }
FN static void logger(void) { for (;;) nap(); }

void on_pendsv(void);
__asm__(".syntax unified\n .text\n .thumb_func\n on_pendsv:\n"
        "ldr r2, =running\n ldr r3, =ready\n ldr r1, [r2]\n cbz r1, wait_for_task\n"
        "mrs r0, psp\n stmdb r0!, {r4-r11}\n str r0, [r1]\n"
        "wait_for_task: cpsid i\n ldr r1, [r3]\n cbnz r1, 1f\n wfi\n cpsie i\n b wait_for_task\n"
        "1: str r1, [r2]\n movs r0, #0\n str r0, [r3]\n cpsie i\n"
        "ldr r0, [r1]\n ldmia r0!, {r4-r11}\n msr psp, r0\n mvn lr, #2\n bx lr\n .ltorg");
FN static void on_tick(void) { if (!ready) ready = &saved_sp[turns++ % 2]; }
FN static void on_fault(void) { quit(0); }

FN static void create(int i, void (*entry)(void)) {
  uint32_t *sp = saved_sp[i] = (uint32_t *)&task_stack[i][128] - 16;
  sp[14] = (uint32_t)entry & ~1u, sp[15] = 1u << 24;
}
FN void reset(void) {
  create(0, sensor), create(1, logger);
  REG(0xe000ed20) = 0x00ff0000;  // the tick can nest in PendSV
  REG(0xe000e014) = 2002, REG(0xe000e018) = 0, REG(0xe000e010) = 7;
  REG(0xe000ed04) = 1u << 28;
  for (;;) {}
}

__attribute__((section(".vectors"), used)) static void *const vectors[16] = {
    &main_stack[128], reset, [3] = on_fault, [14] = on_pendsv, [15] = on_tick};
