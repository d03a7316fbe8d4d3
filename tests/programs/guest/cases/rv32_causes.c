// RV32 with one entry for all traps, since mtvec is not vectored. The timer comes 200 times, the
// software interrupt 70 times and ecall 30 times. Each cause has a row of its own.
// test_guest_figures.py checks the figures of those rows.
// build: riscv64-unknown-elf-gcc -march=rv32imac_zicsr -mabi=ilp32 -mcmodel=medany -O2 -g -fno-optimize-sibling-calls -ffreestanding -nostdlib -Wl,-n,--no-relax,--no-warn-rwx-segments,--section-start=.boot=0x80000000,-Ttext=0x80000100 $SRC -o prog
// run: qemu-system-riscv32 -M virt -nic none -display none -monitor none -serial none -semihosting -icount shift=5,sleep=off -bios none -kernel ./prog
// tasks: 0
// interrupts: 3
// calls: trap_entry 300
// calls: on_timer 200
// calls: on_soft 70
// calls: on_ecall 30
// stack: trap_entry;on_timer;spin
// stack: trap_entry;on_soft;spin
// stack: trap_entry;on_ecall
// stack: main;work;spin
// never: main;trap_entry
// never: trap_entry;work
#include <stdint.h>
#define FN __attribute__((noipa, used))
#define NAKED __attribute__((naked, noipa, used))
#define REG(a) (*(volatile uint32_t *)(a))
#define MSIP REG(0x2000000)
#define MTIMECMP(half) REG(0x2004000 + 4 * (half))
#define MTIME REG(0x200bff8)

__attribute__((aligned(16))) uint32_t stack[256];
static volatile uint32_t ticks, softs, ecalls;

FN static void quit(int ok) {
  unsigned long block[2] = {0x20026, !ok};
  register unsigned long op __asm__("a0") = 0x20, *arg __asm__("a1") = block;
  for (;;)
    __asm__ volatile(".balign 16\n .option push\n .option norvc\n slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n .option pop"
                     : : "r"(op), "r"(arg) : "memory");
}

// 82 instructions a call, and no stack access.
NAKED static void spin(void) { __asm__("li a0, 40\n1: addi a0, a0, -1\n bnez a0, 1b\n ret"); }
FN static void on_timer(void) {
  spin();
  if (++ticks == 200) MTIMECMP(1) = -1;
  else MTIMECMP(0) = MTIME + 301 + ticks % 13;
}
FN static void on_soft(void) { MSIP = 0, softs++; spin(), spin(), spin(); }
FN static void on_ecall(void) {
  ecalls++;
  __asm__ volatile("csrr t0, mepc\n addi t0, t0, 4\n csrw mepc, t0" : : : "t0");
}
__attribute__((interrupt("machine"), aligned(4))) FN static void trap_entry(void) {
  uint32_t cause;
  __asm__ volatile("csrr %0, mcause" : "=r"(cause));
  if (cause == 0x80000007) on_timer();
  else if (cause == 0x80000003) on_soft();
  else if (cause == 11) on_ecall();
  else quit(0);
}

FN static void work(int i) {
  spin();
  if (i % 30 == 0) MSIP = 1;
  if (i % 70 == 0) __asm__ volatile("ecall" ::: "memory");
}
FN int main(void) {
  MTIMECMP(0) = MTIME + 301, MTIMECMP(1) = 0;
  __asm__ volatile("csrw mie, %0\n csrsi mstatus, 8" : : "r"(0x88));
  for (int i = 0; i < 2100; i++) work(i);
  quit(ticks == 200 && softs == 70 && ecalls == 30);
  return 0;
}
__attribute__((section(".boot"))) NAKED void _start(void) {
  __asm__("la sp, stack + 1024\n la t0, trap_entry\n csrw mtvec, t0\n jal main");
}
