// Start-up, exit and a timer, for Cortex-M (mps2, microbit), Cortex-A and -R, and RISC-V (virt). The program supplies main().
#include <stdint.h>

#define FN __attribute__((noinline, used))
#define NAKED __attribute__((naked, noinline, used, aligned(4)))
#define REG(address) (*(volatile uint32_t *)(address))

int main(void);
__attribute__((aligned(16))) uintptr_t boot_stack[512];
typedef uintptr_t Mark[16];

#if defined __aarch64__ || (defined __arm__ && __ARM_ARCH_PROFILE != 'M')

#define CORTEX_A
#include "board_cortex_a.h"

#elif defined __arm__

#define ASM(text) __asm__ volatile(".syntax unified\n" text ::: "memory")
#define BARE(text) __asm__(".syntax unified\n" text)

FN static void quit(int ok) {
  register uint32_t operation __asm__("r0") = 0x18, reason __asm__("r1") = ok ? 0x20026 : 0x20023;
  for (;;) __asm__ volatile("bkpt 0xab" : : "r"(operation), "r"(reason));
}
static inline void print(const char *text) {
  register uintptr_t operation __asm__("r0") = 4, argument __asm__("r1") = (uintptr_t)text;
  __asm__ volatile("bkpt 0xab" : "+r"(operation) : "r"(argument) : "memory");
}
FN void _start(void) { quit(main() == 0); }
__attribute__((weak)) void fault_handler(void), svc_handler(void), pendsv_handler(void), systick_handler(void);
__attribute__((section(".vectors"), used)) void *const vectors[16] = {
    &boot_stack[512], _start, 0, fault_handler, [11] = svc_handler, [14] = pendsv_handler, systick_handler};

static inline void start_timer(uint32_t period) { REG(0xe000e014) = period, REG(0xe000e018) = 0, REG(0xe000e010) = 7; }
static inline void stop_timer(void) { REG(0xe000e010) = 0; }
static inline void enable_interrupts(void) { ASM("cpsie i"); }
static inline void disable_interrupts(void) { ASM("cpsid i"); }

#else

#define ASM(text) __asm__ volatile(text ::: "memory")
#define BARE(text) __asm__(text)
#if __riscv_xlen == 64
#define STORE "sd "
#define LOAD "ld "
#define WORD "8"
#else
#define STORE "sw "
#define LOAD "lw "
#define WORD "4"
#endif

#define SEMIHOST ".balign 16\n .option push\n .option norvc\n slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n .option pop"
FN static void quit(int ok) {
  uintptr_t block[2] = {0x20026, !ok};
  register uintptr_t operation __asm__("a0") = 0x20, *argument __asm__("a1") = block;
  for (;;) __asm__ volatile(SEMIHOST : : "r"(operation), "r"(argument) : "memory");
}
static inline void print(const char *text) {
  register uintptr_t operation __asm__("a0") = 4, argument __asm__("a1") = (uintptr_t)text;
  __asm__ volatile(SEMIHOST : "+r"(operation) : "r"(argument) : "memory");
}
FN void boot(void) { quit(main() == 0); }
#ifdef HARTS  // The others go to run_tasks(), on hart_stacks.
#define OTHER_HARTS "csrr t0, mhartid\n beqz t0, 1f\n slli t0, t0, 12\n la sp, hart_stacks + 4096\n add sp, sp, t0\n jal run_tasks\n 1:"
#else
#define OTHER_HARTS ""
#endif
__attribute__((section(".boot"))) NAKED void _start(void) { BARE(OTHER_HARTS "la sp, boot_stack + 512 * " WORD "\n jal boot"); }

// It fires once.
static inline void start_timer(uint32_t period) {
  REG(0x2004000) = REG(0x200bff8) + period, REG(0x2004004) = 0;
  __asm__ volatile("csrs mie, %0" : : "r"(0x80));
}
static inline void stop_timer(void) { REG(0x2004004) = -1; }
static inline void enable_interrupts(void) { ASM("csrsi mstatus, 8"); }
static inline void disable_interrupts(void) { ASM("csrci mstatus, 8"); }
// The address is no constant here, so only a trap shows it.
FN static void set_trap_vector(void (*vector)(void)) { __asm__ volatile("csrw mtvec, %0" : : "r"(vector)); }

#endif

// setjmp and longjmp, as C libraries write them.
#ifdef CORTEX_A
#elif defined __arm__ && __ARM_ARCH_ISA_THUMB == 2
__attribute__((returns_twice)) NAKED int set_mark(Mark m) { BARE("mov ip, sp\n stm r0, {r4-r12, lr}\n movs r0, #0\n bx lr"); }
NAKED void jump_to_mark(Mark m) { BARE("ldm r0, {r4-r12, lr}\n mov sp, ip\n movs r0, #1\n bx lr"); }
#elif defined __arm__
__attribute__((returns_twice)) NAKED int set_mark(Mark m) {
  BARE("stm r0!, {r4-r7}\n mov r1, r8\n mov r2, r9\n mov r3, r10\n mov r4, r11\n mov r5, sp\n mov r6, lr\n"
       "stm r0!, {r1-r6}\n subs r0, #40\n ldm r0!, {r4-r7}\n movs r0, #0\n bx lr");
}
NAKED void jump_to_mark(Mark m) {
  BARE("adds r0, #16\n ldm r0!, {r2-r6}\n mov r8, r2\n mov r9, r3\n mov r10, r4\n mov r11, r5\n mov sp, r6\n"
       "ldm r0!, {r3}\n subs r0, #40\n ldm r0!, {r4-r7}\n movs r0, #1\n bx r3");
}
#else
#define MARK(op) ".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" op "s\\r, " WORD "*\\r(a0)\n .endr\n" \
                 op "sp, " WORD "*12(a0)\n" op "ra, " WORD "*13(a0)\n"
__attribute__((returns_twice)) NAKED int set_mark(Mark m) { BARE(MARK(STORE) "li a0, 0\n ret"); }
NAKED void jump_to_mark(Mark m) { BARE(MARK(LOAD) "li a0, 1\n ret"); }
#endif
