// Start-up, exit and a timer for Cortex-A (virt) and Cortex-R (versatilepb). The program supplies the handlers.
#define ASM(text) __asm__ volatile(text ::: "memory")
#define ASM_FUNCTION(name, text) \
  __asm__(".text\n" CODE_MODE ".global " #name "\n .type " #name ", %function\n" #name ":\n" text "\n .ltorg\n .size " #name ", . - " #name)

__attribute__((aligned(16))) uintptr_t handler_stacks[3][256];
__attribute__((returns_twice)) int set_mark(Mark m);
void jump_to_mark(Mark m);

#ifdef __aarch64__

#define CODE_MODE ".balign 4\n"
FN static void quit(int ok) {
  uintptr_t block[2] = {0x20026, !ok};
  register uintptr_t operation __asm__("x0") = 0x18, *argument __asm__("x1") = block;
  for (;;) __asm__ volatile("hlt 0xf000" : : "r"(operation), "r"(argument) : "memory");
}
static inline void print(const char *text) {
  register uintptr_t operation __asm__("x0") = 4, argument __asm__("x1") = (uintptr_t)text;
  __asm__ volatile("hlt 0xf000" : "+r"(operation) : "r"(argument) : "memory");
}
__asm__(".section .boot, \"ax\"\n .weak sync_handler, irq_handler\n .global _start\n"
        "_start: adr x0, vectors\n msr vbar_el1, x0\n mov x0, #3 << 20\n msr cpacr_el1, x0\n"
        "ldr x0, =boot_stack + 4096\n mov sp, x0\n bl boot\n .ltorg\n"
        ".balign 2048\n vectors: .rept 2\n b sync_handler\n .balign 128\n b irq_handler\n .balign 512\n .endr\n .text");
static inline void set_virtual_timer(uintptr_t ticks, uintptr_t on) {
  __asm__ volatile("msr cntv_tval_el0, %0\n msr cntv_ctl_el0, %1" : : "r"(ticks), "r"(on));
}
static inline void enable_interrupts(void) { ASM("msr daifclr, #2"); }
static inline void disable_interrupts(void) { ASM("msr daifset, #2"); }
#define MARK(op) op " x19, x20, [x0]\n" op " x21, x22, [x0, #16]\n" op " x23, x24, [x0, #32]\n" op " x25, x26, [x0, #48]\n" \
                 op " x27, x28, [x0, #64]\n" op " x29, x2, [x0, #80]\n" op " x3, x30, [x0, #96]\n"
#define MARK_SP 12
ASM_FUNCTION(set_mark, "mov x3, sp\n" MARK("stp") "mov x0, #0\n ret");
ASM_FUNCTION(jump_to_mark, MARK("ldp") "mov sp, x3\n mov x0, #1\n ret");

#else

#define CODE_MODE ".syntax unified\n .arm\n .balign 4\n"
void semihost(uint32_t operation, uint32_t reason);
ASM_FUNCTION(semihost, "svc 0x123456\n bx lr");
FN static void quit(int ok) { semihost(0x18, ok ? 0x20026 : 0x20023); }
static inline void print(const char *text) { semihost(4, (uintptr_t)text); }
#if __ARM_ARCH_PROFILE == 'R'
#define SET_VECTORS ""
#else
#define SET_VECTORS "adr r0, _start\n mcr p15, 0, r0, c12, c0, 0\n"
#endif
// Tasks run in system mode. The handlers of IRQ, SVC and the faults have stacks of their own.
__asm__(".section .boot, \"ax\"\n" CODE_MODE ".weak undefined_handler, svc_handler, abort_handler, irq_handler\n .global _start\n"
        "_start: b 1f\n ldr pc, =undefined_handler\n ldr pc, =svc_handler\n b .\n ldr pc, =abort_handler\n b .\n ldr pc, =irq_handler\n b .\n"
        "1:" SET_VECTORS "cps #0x12\n ldr sp, =handler_stacks + 1024\n cps #0x13\n ldr sp, =handler_stacks + 2048\n"
        "cps #0x17\n ldr sp, =handler_stacks + 3072\n cps #0x1b\n ldr sp, =handler_stacks + 3072\n"
        "cps #0x1f\n ldr sp, =boot_stack + 2048\n bl boot\n .ltorg\n .text");
static inline void set_virtual_timer(uintptr_t ticks, uintptr_t on) {
  __asm__ volatile("mcr p15, 0, %0, c14, c3, 0\n mcr p15, 0, %1, c14, c3, 1" : : "r"(ticks), "r"(on));
}
static inline void enable_interrupts(void) { ASM("cpsie i"); }
static inline void disable_interrupts(void) { ASM("cpsid i"); }
#define MARK_SP 8
ASM_FUNCTION(set_mark, "mov ip, sp\n stm r0, {r4-r12, lr}\n mov r0, #0\n bx lr");
ASM_FUNCTION(jump_to_mark, "ldm r0, {r4-r12, lr}\n mov sp, ip\n mov r0, #1\n bx lr");

#endif

FN void boot(void) { quit(main() == 0); }

// The timer fires once, and its interrupt stays pending until it is started again.
#if __ARM_ARCH_PROFILE == 'R'
static inline void start_timer(uint32_t period) {
  REG(0x101e200c) = 1, REG(0x101e2000) = period / 10, REG(0x101e2008) = 0xa3, REG(0x10140010) = 1 << 4;
}
#else
static inline void start_timer(uint32_t period) {
  REG(0x08000000) = REG(0x08010000) = 1, REG(0x08010004) = 0xff, REG(0x08000100) = 1 << 27;
  set_virtual_timer(6 * period, 1);
}
#endif
