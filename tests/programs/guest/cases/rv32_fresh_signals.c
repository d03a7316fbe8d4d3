// RV32, where a signal handler gets a context of zeros just below the task's saved one, as in NuttX on AArch64. It is
// still that task, and the handler lies on top of its frames.
// build: riscv64-unknown-elf-gcc -march=rv32imac_zicsr -mabi=ilp32 -mcmodel=medany -O2 -g -fno-optimize-sibling-calls -ffreestanding -nostdlib -Wl,-n,--no-relax,--no-warn-rwx-segments,--section-start=.boot=0x80000000,-Ttext=0x80000100 $SRC -o prog
// run: qemu-system-riscv32 -M virt -bios none -nic none -display none -monitor none -serial none -semihosting -icount shift=5,sleep=off -kernel ./prog
// tasks: 2
// calls: deliver 50
// stack: waiter;kernel_call;deliver;on_signal
// stack: sender;kernel_call
// never: sender;deliver
// never: deliver;deliver
#include "../board.h"

enum { STACK = 256, FRAME = 32, PC = 0, STATUS = 3, A0 = 10, MASKED = 0x1800, ENABLED = 0x1880 };
enum Call { YIELD, SIGNAL, RETURN };
__attribute__((aligned(16))) static uintptr_t stacks[2][STACK];
static uintptr_t *saved[2], *before_signal;
static int current = -1;
static volatile unsigned handled;

__attribute__((noipa)) static void kernel_call(enum Call call) { __asm__ volatile("mv a0, %0\n ecall" : : "r"(call) : "a0", "memory"); }
FN static void on_signal(void) { handled++; }
FN static void deliver(void) { on_signal(), kernel_call(RETURN), quit(0); }
FN static void waiter(void) {
  __asm__ volatile("li s5, 77" ::: "s5");
  for (;;) kernel_call(YIELD);
}
FN static void sender(void) {
  for (int i = 0; i < 50; i++) kernel_call(SIGNAL);
  quit(handled == 50);
}

static uintptr_t *new_context(uintptr_t *sp, void (*entry)(void), uintptr_t status) {
  volatile uintptr_t *frame = sp - FRAME;
  for (int i = 0; i < FRAME; i++) frame[i] = 0;
  frame[PC] = (uintptr_t)entry, frame[STATUS] = status;
  return sp - FRAME;
}

FN uintptr_t *serve(uintptr_t *frame) {
  frame[PC] += 4;
  if (current >= 0 && frame[A0] == RETURN) return before_signal;
  if (current >= 0) saved[current] = frame;
  if (current >= 0 && frame[A0] == SIGNAL) saved[0] = new_context(before_signal = saved[0], deliver, MASKED);
  return saved[current = (current + 1) % 2];
}

#define EACH(op) ".irp r,1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" op "x\\r, 4*\\r(sp)\n .endr\n"
NAKED static void trap_entry(void) {
  BARE("addi sp, sp, -128\n" EACH(STORE) "csrr t0, mepc\n sw t0, 0(sp)\n csrr t0, mstatus\n sw t0, 12(sp)\n"
       "mv a0, sp\n la sp, boot_stack + 1024\n call serve\n mv sp, a0\n"
       "lw t0, 0(sp)\n csrw mepc, t0\n lw t0, 12(sp)\n csrw mstatus, t0\n" EACH(LOAD) "addi sp, sp, 128\n mret");
}

FN int main(void) {
  saved[0] = new_context(&stacks[0][STACK], waiter, ENABLED), saved[1] = new_context(&stacks[1][STACK], sender, ENABLED);
  set_trap_vector(trap_entry), kernel_call(YIELD);
  return 1;
}
