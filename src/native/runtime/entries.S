/* The ways from generated code into the runtime's C++. Nothing here may change a register or a flag, or rely on the
   stack's alignment. */
#include <asm/unistd.h>

#include "native/runtime/macros.inc"

.section .text.header, "ax"
routine tally_header
  .zero TALLY_HEADER_SIZE
  .irp name, TALLY_ROUTINES
  .long tally_\name - tally_header
  .endr

.text

#define SIG_SETMASK 2
#define ALL_BUT_SIGTRAP ~0x10
#define ARCH_SET_GS 0x1001
#define ENOSYS 38

/* runtime::Registers */
#define BLOCKED 8
#define CLEARS_GS 12
#define OUTER 16
#define R10 64
#define R9 72
#define R8 80
#define RDI 88
#define RSI 96
#define RDX 120
#define RAX 136

/* Leaves a runtime::Registers at rsp, and its address in rbx. */
.macro save outer:vararg
  pushfq
  .irp reg, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
  push \reg
  .endr
  cld
  push \outer
  push 0
  push ALL_BUT_SIGTRAP
  mov rbx, rsp
.endm

/* Sets the mask from [rsp]; the old one goes to [rdx]. */
.macro set_signal_mask
  mov eax, __NR_rt_sigprocmask
  mov edi, SIG_SETMASK
  mov rsi, rsp
  mov r10d, 8
  syscall
.endm

/* lea rsp, [rsp - 128]; push REQUEST; call request
   The work is done on the thread's own runtime stack, since the program's may be tiny. stepping.h explains what happens
   to a signal meanwhile. */
routine tally_request
  save qword ptr gs:[TALLY_WINDOW_REQUEST]
  test byte ptr gs:[TALLY_WINDOW_ENTRY_MODE], TALLY_ENTRY_BLOCKS_SIGNALS
  jz 1f
  mov rdx, rsp
  set_signal_mask
  mov byte ptr [rsp + BLOCKED], 1
1:
  mov gs:[TALLY_WINDOW_REQUEST], rbx
  cmp qword ptr [rsp + OUTER], 0
  jne 2f
  test byte ptr gs:[TALLY_WINDOW_ENTRY_MODE], TALLY_ENTRY_KEEPS_STACK
  jnz 2f
  mov rsp, gs:[TALLY_WINDOW_STACK]
2:
  and rsp, -16
  mov rdi, rbx
  call tally_serve
  mov rdi, rax

/* Ends a request, and goes on with the registers at rdi. */
routine tally_resume, 0
  mov rsp, rdi
  mov rax, [rsp + OUTER]
  mov gs:[TALLY_WINDOW_REQUEST], rax
restore:
  cmp qword ptr [rsp + BLOCKED], 0
  jne 2f
1:
  add rsp, OUTER + 8
  .irp reg, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
  pop \reg
  .endr
  popfq
  ret 8 + TALLY_RED_ZONE
2:
  cmp dword ptr [rsp + CLEARS_GS], 0
  je 3f
  mov eax, __NR_arch_prctl
  mov edi, ARCH_SET_GS
  xor esi, esi
  syscall
3:
  cmp dword ptr [rsp + BLOCKED], 0
  je 1b
  xor edx, edx
  set_signal_mask
  jmp 1b

/* As a request, but GS may be zero, or another thread's. The request says what the occasion is. */
attach:
  save 0
  and rsp, -16
  mov rdi, rbx
  call tally_attach
  mov rsp, rbx
  jmp restore

/* lea rsp, [rsp - 128]; call start
   At the entry point of a stand-alone copy. */
routine tally_start
  push qword ptr [rsp]
  mov qword ptr [rsp + 8], 1
  jmp attach

/* The entry point of a file in the cache. */
routine tally_start_recorded
  lea rsp, [rsp - TALLY_RED_ZONE]
  push 2
  call attach

/* lea rsp, [rsp - 128]; call enter_from_outside
   A thread whose start the runtime did not see has its creator's GS, so the window's owner is known by FS. */
routine tally_enter_from_outside
  push rax
  push rcx
  flags_to_rax
  cmp byte ptr [rip + tally_header - TALLY_STATE_SIZE], 0
  je 1f
  movabs rcx, TALLY_PROCESS
  cmp dword ptr [rcx], 0
  je 1f
  rdgsbase rcx
  jrcxz 1f
  rdfsbase rcx
  cmp rcx, gs:[TALLY_WINDOW_OWNER]
  jne 1f
  flags_from_rax
  pop rcx
  pop rax
  ret TALLY_RED_ZONE
1:
  flags_from_rax
  pop rcx
  pop rax
  push qword ptr [rsp]
  mov qword ptr [rsp + 8], 0
  jmp attach

/* call after_foreign_call, straight after a call, when the red zone is dead
   Notices a fork, or a change of stacks, in code that is not rewritten. */
routine tally_after_foreign_call
  push rax
  push rcx
  flags_to_rax
  movabs rcx, TALLY_PROCESS
  cmp dword ptr [rcx], 0
  je 1f
  cmp qword ptr gs:[TALLY_WINDOW_OWNER], 0
  jne 2f
1:
  lea rsp, [rsp - TALLY_RED_ZONE]
  push 0
  call attach
  cmp byte ptr [rcx + TALLY_PROCESS_DETACHED], 0
  jne 3f
2:
  cmp byte ptr [rip + tally_header + TALLY_HEADER_HAS_STACKS], 0
  je 3f
  cmp byte ptr gs:[TALLY_WINDOW_SWITCHED], 0
  jne 4f
  mov ecx, gs:[TALLY_WINDOW_NODE]
  mov rcx, gs:[rcx + TALLY_NODE_SP]
  /* That is the root's. With no frame open, a fiber has ended, and the C library has gone on with another. */
  cmp rcx, -1
  sete byte ptr gs:[TALLY_WINDOW_SWITCHED]
  je 4f
  sub rcx, 24
  cmp rsp, rcx
  ja 4f
3:
  flags_from_rax
  pop rcx
  pop rax
  ret
4:
  flags_from_rax
  pop rcx
  pop rax
  lea rsp, [rsp - TALLY_RED_ZONE]
  push qword ptr [rsp + TALLY_RED_ZONE]
  mov qword ptr [rsp + 8], TALLY_REQUEST_LAND
  jmp tally_request

/* lea r11, [the syscall instruction]; jmp before_syscall
   rcx and r11 are free, since the system call changes them. Another thread may have freed the stack of one that exits. */
routine tally_before_syscall
  lea ecx, [rax - __NR_exit]
  jrcxz 2f
1:
  lea rsp, [rsp - TALLY_RED_ZONE]
  push TALLY_REQUEST_BEFORE_SYSCALL
  push r11
  jmp tally_request
2:
  mov rsp, gs:[TALLY_WINDOW_STACK]
  lea rsp, [rsp - TALLY_SPARE_STACK]
  jmp 1b

/* CloneResult tally_clone(const Registers* registers, Thread* child, u64 stack)
   Makes the system call in `registers`. With a Thread, the child goes on in tally_thread_started() on `stack`, and never
   touches this one. Without, it returns here too, with the rsp that the kernel gave it if that is a new one. */
routine tally_clone
  push rbp
  push r12
  push r13
  mov rbp, rsp
  mov r12, rsi
  mov r13, rdx
  mov rax, [rdi + RAX]
  mov rsi, [rdi + RSI]
  mov rdx, [rdi + RDX]
  mov r10, [rdi + R10]
  mov r8, [rdi + R8]
  mov r9, [rdi + R9]
  mov rdi, [rdi + RDI]
  syscall
  test rax, rax
  jnz 1f
  test r12, r12
  jz 1f
  mov rdi, r12
  mov rsi, rsp
  mov rdx, rbp
  mov rsp, r13
  call tally_thread_started
1:
  xor edx, edx
  cmp rsp, rbp
  cmovne rdx, rsp
  mov rsp, rbp
  pop r13
  pop r12
  pop rbp
  ret

/* void tally_unlock_and_exit(u32* lock, u64 number, u64 status)
   Once the lock is free, another thread may take over this one's stack. */
routine tally_unlock_and_exit
  mov dword ptr [rdi], 0
  mov rdi, rdx
1:
  mov rax, rsi
  syscall
  jmp 1b

/* u64 tally_peek(u64 address)
   Gives 0 for an address that cannot be read; the signal wrapper sends it on from the fault. */
routine tally_peek
routine tally_peek_load, 0
  mov rax, [rdi]
  ret
routine tally_peek_failed, 0
  xor eax, eax
  ret

/* What the kernel runs in place of the program's handlers; only rdi, rsi and rdx hold anything. The request goes on in
   the real one. A thread that leaves an alternate stack for its runtime stack must block signals, or the kernel would
   put the next frame on top of this one. The entry mode as it was goes to the request in ecx. */
routine tally_signal_wrapper
  lea rsp, [rsp - TALLY_RED_ZONE]
  call tally_enter_from_outside
routine tally_wrapper_attached, 0
  movzx ecx, byte ptr gs:[TALLY_WINDOW_ENTRY_MODE]
  lea r11, [rsp + 8]
  cmp r11, rdx
  jne 1f
  sub r11, [rdx + 16]
  cmp r11, [rdx + 32]
  jae 1f
  mov r11, gs:[TALLY_WINDOW_THREAD]
  mov r11b, [r11 + TALLY_THREAD_CAREFUL_MODE]
  mov gs:[TALLY_WINDOW_ENTRY_MODE], r11b
1:
  request TALLY_REQUEST_SIGNAL

/* Where a handler returns to. It has the FDE of a signal frame, which starts a byte early. */
  nop
routine tally_signal_return, 0
  movabs r11, TALLY_PROCESS
  cmp byte ptr [r11 + TALLY_PROCESS_DETACHED], 0
  jne tally_restorer
  request TALLY_REQUEST_HANDLER_RETURNED
routine tally_signal_return_end, 0

routine tally_restorer
  mov rax, __NR_rt_sigreturn
  syscall

routine tally_return, 0
  ret

routine tally_no_such_call, 0
  mov rax, -ENOSYS
  ret
