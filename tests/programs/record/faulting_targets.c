// A call and a jump fault as they read their targets. The handler must see the program's own registers, and may either
// skip the instruction or make the page readable and try again.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

extern char call_at[], call_end[], jump_at[], jump_end[];
static void **page;
static volatile int skips;

static void handle(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const int is_call = registers[REG_RIP] == (greg_t)call_at;
  printf("call %d, jump %d, address %d, rcx %lld, rsp %lld\n", is_call, registers[REG_RIP] == (greg_t)jump_at,
         info->si_addr == page, registers[REG_RCX], registers[REG_RSP] - registers[REG_RBX]);
  if (skips) registers[REG_RIP] = (greg_t)(is_call ? call_end : jump_end);
  else mprotect(page, 4096, PROT_READ);
}

__attribute__((noipa)) void target(void) {}

__attribute__((noipa)) void calls(void) {
  asm volatile("push %%rbx; mov %%rsp, %%rbx; mov $7, %%ecx; call_at: call *(%0); call_end: pop %%rbx" : : "a"(page) : "rcx", "memory");
}

// Its variable lies in the red zone.
__attribute__((noipa)) int jumps(void) {
  volatile int kept = 5;
  asm volatile("mov %%rsp, %%rbx; mov $7, %%ecx; jump_at: jmp *(%0); jump_end:" : : "a"(page) : "rbx", "rcx", "memory");
  return kept;
}

static void hide(void *address) {
  mprotect(page, 4096, PROT_READ | PROT_WRITE);
  *page = address;
  mprotect(page, 4096, PROT_NONE);
}

int main(void) {
  const struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, 0);
  page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (skips = 0; skips < 2; skips++) {
    hide(target);
    calls();
    hide(jump_end);
    printf("%d\n", jumps());
  }
}
