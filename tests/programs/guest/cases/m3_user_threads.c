// Cortex-M3, with threads that drop to user mode and are created again on a stack that has been used.
// A thread starts in a wrapper, empties its own stack, and enters the wrapper a second time. SVC sends it to a dispatcher
// on the same stack, with the return address in r8. The dispatcher calls the service on a second stack, and jumps back.
// The short thread returns into an exit routine with an empty stack and untouched registers, and is then created anew.
// build: arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -O2 -g -fno-optimize-sibling-calls -ffreestanding -nostdlib -Wl,-n,-e,reset,--section-start=.vectors=0,-Ttext=0x400,-Tdata=0x20000000 $SRC -o prog
// run: qemu-system-arm -M mps2-an385 -nic none -display none -monitor none -serial none -semihosting -icount shift=5,sleep=off -kernel ./prog
// tasks: 7
// thread: reader stack_bytes=24..100
// thread: writer stack_bytes=24..100
// calls: brief 5
// calls: service 600
// stack: wrapper;reader;system_call;dispatcher;service;spin
// stack: wrapper;writer;system_call;dispatcher;service;spin
// stack: wrapper;drop_privileges
// never: drop_privileges;reader
// never: dispatcher;dispatcher
// never: on_exit;brief
#include <stdint.h>
#define FN __attribute__((noipa, used))
#define NAKED __attribute__((naked, noipa, used))
#define REG(a) (*(volatile uint32_t *)(a))
#define ICSR REG(0xe000ed04)

struct thread { uint32_t *sp, *top, *service_top; void (*body)(void); } threads[3], *running;
static uint64_t main_stack[128], stacks[3][64], service_stacks[3][64];
static volatile uint32_t served, created, must_create = 1;

FN static void quit(int ok) {
  register uint32_t op __asm__("r0") = 0x18, why __asm__("r1") = ok ? 0x20026 : 0x20023;
  for (;;) __asm__ volatile("bkpt 0xab" : : "r"(op), "r"(why));
}

#define RUNNING(reg) "ldr " reg ", =running\n ldr " reg ", [" reg "]\n"
NAKED static void spin(void) { __asm__("movs r0, #40\n1: subs r0, #1\n bne 1b\n bx lr"); }
FN static void service(void) { spin(); __atomic_fetch_add(&served, 1, __ATOMIC_RELAXED); }
NAKED static void dispatcher(void) {
  __asm__(RUNNING("r0") "ldr r0, [r0, #8]\n mov r1, sp\n str r1, [r0, #-8]!\n cpsid i\n msr psp, r0\n cpsie i\n ldr r0, =service\n blx r0\n"
          "ldr r0, [sp]\n cpsid i\n msr psp, r0\n cpsie i\n orr r0, r8, #1\n bx r0\n .ltorg");
}
NAKED static void system_call(void) { __asm__("push {r8, lr}\n svc 0\n pop {r8, pc}"); }
NAKED static void on_svc(void) {
  __asm__("mrs r0, psp\n ldr r8, [r0, #24]\n ldr r1, =dispatcher\n bic r1, #1\n str r1, [r0, #24]\n bx lr\n .ltorg");
}

FN static void wrapper(void (*body)(void)) { body(); quit(0); }
NAKED static void drop_privileges(void) {
  __asm__(RUNNING("r1") "ldr r0, [r1, #12]\n ldr r1, [r1, #4]\n cpsid i\n msr psp, r1\n cpsie i\n ldr r1, =wrapper\n bx r1\n .ltorg");
}
FN static void reader(void) { for (int i = 0; i < 400; i++) system_call(); for (;;) if (served == 600 && created == 5) quit(1); }
FN static void writer(void) { for (int i = 0; i < 200; i++) system_call(); for (;;) {} }
NAKED static void brief(void) { __asm__("bx lr"); }
NAKED static void on_exit(void) { __asm__("ldr r0, =must_create\n movs r1, #1\n str r1, [r0]\n 1: b 1b\n .ltorg"); }

FN static void create(int i, void *entry, void (*body)(void)) {
  uint32_t *top = (uint32_t *)&stacks[i][64], *sp = top - 16;
  threads[i] = (struct thread){sp, top, (uint32_t *)&service_stacks[i][64], body};
  for (int word = 0; word < 8; word++) ((volatile uint32_t *)sp)[word] = 0xdeadbeef;
  sp[8] = (uint32_t)drop_privileges, sp[13] = (uint32_t)on_exit, sp[14] = (uint32_t)entry & ~1u, sp[15] = 1u << 24;
}
FN static uint32_t *pick_next(uint32_t *sp) {
  if (running) running->sp = sp;
  if (must_create && created < 5) must_create = 0, created++, create(2, brief, 0);
  running = running && running != &threads[2] ? running + 1 : threads;
  return running->sp;
}
NAKED static void on_pendsv(void) {
  __asm__("mrs r0, psp\n cbz r0, 1f\n stmdb r0!, {r4-r11}\n"
          "1: bl pick_next\n ldmia r0!, {r4-r11}\n msr psp, r0\n mvn lr, #2\n bx lr");
}
FN static void on_tick(void) { ICSR = 1u << 28; }
FN static void on_fault(void) { quit(0); }

FN void reset(void) {
  __asm__ volatile("cpsid i\n msr psp, %0" : : "r"(0));
  create(0, wrapper, reader), create(1, wrapper, writer);
  REG(0xe000ed20) = 0xe0e00000;
  REG(0xe000e014) = 331, REG(0xe000e018) = 0, REG(0xe000e010) = 7;
  ICSR = 1u << 28;
  __asm__ volatile("cpsie i\n isb" ::: "memory");
  for (;;) {}
}

__attribute__((section(".vectors"), used)) static void *const vectors[16] = {
    &main_stack[128], reset, [3] = on_fault, [11] = on_svc, [14] = on_pendsv, [15] = on_tick};
