// Cortex-M3 with vfork, as in NuttX. The kernel copies the caller's stack, and the child starts by returning from the
// parent's call, after the parent has done so too. The child is a task of its own, with its parent's frames.
// build: arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -O2 -g -fno-optimize-sibling-calls -ffreestanding -nostdlib -Wl,-n,-e,reset,--section-start=.vectors=0,-Ttext=0x400,-Tdata=0x20000000 $SRC -o prog
// run: qemu-system-arm -M mps2-an385 -nic none -display none -monitor none -serial none -semihosting -icount shift=5,sleep=off -kernel ./prog
// tasks: 2
// thread: parent switches=11
// thread: spawn switches=10
// calls: parent 1
// calls: spawn 1
// calls: yield 20
// stack: parent;child_work;yield
// stack: parent;parent_work;yield
// never: spawn;child_work
// never: parent_work;child_work
#include <stdint.h>
#define FN __attribute__((noipa, used))
#define NAKED __attribute__((naked, noipa, used))
#define REG(a) (*(volatile uint32_t *)(a))

static uint64_t main_stack[128];
static uint32_t task_stack[2][256] __attribute__((aligned(8))), *saved_sp[2];
static int current = -1;
static volatile unsigned child_rounds;

FN static void quit(int ok) {
  register uint32_t op __asm__("r0") = 0x18, why __asm__("r1") = ok ? 0x20026 : 0x20023;
  for (;;) __asm__ volatile("bkpt 0xab" : : "r"(op), "r"(why));
}
FN static void yield(void) {
  REG(0xe000ed04) = 1u << 28;
  __asm__ volatile("isb" ::: "memory");
}

FN static void create(int i, uint32_t *sp, uint32_t address) {
  saved_sp[i] = sp - 16;
  sp[-2] = address & ~1u, sp[-1] = 1u << 24;
}
FN static int copy_task(uint32_t *sp, uint32_t return_address) {
  for (volatile uint32_t *word = sp; word != &task_stack[0][256]; word++) word[256] = *word;
  create(1, sp + 256, return_address);
  return 1;
}
NAKED static int vfork_task(void) { __asm__("mov r0, sp\n mov r1, lr\n b copy_task"); }

FN static int spawn(void) { return vfork_task() == 0; }
FN static void child_work(void) { for (;;) child_rounds++, yield(); }
FN static void parent_work(void) { for (int i = 0; i < 10; i++) yield(); }
FN static void parent(void) {
  spawn() ? child_work() : parent_work();
  quit(child_rounds == 10);
}

FN static uint32_t *pick_next(uint32_t *sp) {
  if (current >= 0) saved_sp[current] = sp;
  return saved_sp[current = (current + 1) % 2];
}
NAKED static void on_pendsv(void) {
  __asm__("mrs r0, psp\n cbz r0, 1f\n stmdb r0!, {r4-r11}\n"
          "1: bl pick_next\n ldmia r0!, {r4-r11}\n msr psp, r0\n mvn lr, #2\n bx lr");
}
FN static void on_fault(void) { quit(0); }
FN void reset(void) {
  __asm__ volatile("msr psp, %0" : : "r"(0));
  create(0, &task_stack[0][256], (uint32_t)parent);
  REG(0xe000ed04) = 1u << 28;
  for (;;) {}
}

__attribute__((section(".vectors"), used)) static void *const vectors[16] = {
    &main_stack[128], reset, [3] = on_fault, [14] = on_pendsv};
