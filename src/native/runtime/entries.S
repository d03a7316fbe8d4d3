/* The ways from generated code into the runtime's C++. Nothing here may change a register or a flag, or rely on the
   stack's alignment. */
#include <asm/unistd.h>

#include "native/runtime/macros.inc"

.section .text.header, "ax"
routine tally_header
  .zero 40
  .irp name, request, start, enter_from_outside, after_foreign_call, before_syscall, probe, probe_and_adjust, \
             probe_keeping_flags, translate, careful_jump, swapped_return, swapped_return_keeping_flags, enter, \
             enter_keeping_flags, leave_and_return, leave, signal_return, signal_return_end
  .long tally_\name - tally_header
  .endr

.text

#define SIG_SETMASK 2
#define ARCH_SET_GS 0x1001

/* Leaves a runtime::Registers at rsp, and its address in rbx. */
.macro save_and_block_signals
  pushfq
  .irp reg, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
  push \reg
  .endr
  cld
  push -1
  mov rbx, rsp
  mov rdx, rsp
  call set_signal_mask
.endm

.macro restore
  mov rsp, rbx
  xor edx, edx
  call set_signal_mask
  pop rax
  .irp reg, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
  pop \reg
  .endr
  popfq
  ret 8 + TALLY_RED_ZONE
.endm

/* From [rbx]; the old mask goes to [rdx]. */
set_signal_mask:
  mov eax, __NR_rt_sigprocmask
  mov edi, SIG_SETMASK
  mov rsi, rbx
  mov r10d, 8
  syscall
  ret

/* lea rsp, [rsp - 128]; push REQUEST; call request
   The work is done on the thread's own runtime stack, since the program's may be tiny. */
routine tally_request
  save_and_block_signals
  mov rax, rsp
  sub rax, gs:[TALLY_THREAD_SELF]
  cmp rax, TALLY_THREAD_STACK_TOP
  jb 1f
  mov rsp, gs:[TALLY_THREAD_SELF]
  add rsp, TALLY_THREAD_STACK_TOP
1:
  and rsp, -16
  mov rdi, rbx
  call tally_serve
  restore

/* As a request whose argument says whether the process starts here. GS may be zero, or another thread's. */
attach:
  save_and_block_signals
  and rsp, -16
  mov rdi, rbx
  call tally_attach
  restore

/* lea rsp, [rsp - 128]; call start */
routine tally_start
  push qword ptr [rsp]
  mov qword ptr [rsp + 8], 1
  jmp attach

/* lea rsp, [rsp - 128]; call enter_from_outside
   A new thread has its creator's GS, so the window's owner is known by FS. */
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
  cmp rcx, gs:[TALLY_THREAD_OWNER]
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

/* call after_foreign_call, straight after a call, when the red zone is dead */
routine tally_after_foreign_call
  push rax
  push rcx
  flags_to_rax
  movabs rcx, TALLY_PROCESS
  cmp dword ptr [rcx], 0
  je 1f
  cmp qword ptr gs:[TALLY_THREAD_OWNER], 0
  jne 2f
1:
  lea rsp, [rsp - TALLY_RED_ZONE]
  push 0
  call attach
2:
  cmp byte ptr [rip + tally_header + TALLY_HEADER_HAS_STACKS], 0
  je 3f
  cmp byte ptr gs:[TALLY_THREAD_SWITCHED], 0
  jne 4f
  mov rcx, gs:[TALLY_THREAD_TOP]
  mov rcx, [rcx]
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

/* lea rsp, [rsp - 128]; call before_syscall; syscall
   rcx and r11 are free, since the system call changes them. */
routine tally_before_syscall
  mov r11, rax
  flags_to_rax
  cmp r11d, TALLY_SYSCALL_TABLE_SIZE
  jae 1f
  push rdx
  lea rcx, [rip + tally_hooked_syscalls]
  mov edx, r11d
  cmp byte ptr [rcx + rdx], 0
  pop rdx
  jne 2f
1:
  flags_from_rax
  mov rax, r11
  ret TALLY_RED_ZONE
2:
  flags_from_rax
  mov rax, r11
  pass_request TALLY_REQUEST_SYSCALL

/* The request for a clone returns here, with signals blocked and GS as the child needs it. Nothing can be kept on the
   stack across the system call, since a vfork child overwrites it. */
routine tally_clone
  syscall
  lea rsp, [rsp - TALLY_RED_ZONE]
  mov rcx, rax
  jrcxz 1f
  push rax
  push rdi
  push rsi
  mov eax, __NR_arch_prctl
  mov edi, ARCH_SET_GS
  mov rsi, gs:[TALLY_THREAD_PARENT]
  syscall
  pop rsi
  pop rdi
  pop rax
1:
  push TALLY_REQUEST_AFTER_CLONE
  call tally_request

/* What the kernel runs in place of the program's handlers. The request goes on in the real one. */
routine tally_signal_wrapper
  lea rsp, [rsp - TALLY_RED_ZONE]
  call tally_enter_from_outside
  request TALLY_REQUEST_SIGNAL

/* Where a handler returns to. It has the FDE of a signal frame, which starts a byte early. */
  nop
routine tally_signal_return, 0
  request TALLY_REQUEST_HANDLER_RETURNED
routine tally_signal_return_end, 0

routine tally_restorer
  mov rax, __NR_rt_sigreturn
  syscall

routine tally_return, 0
  ret
