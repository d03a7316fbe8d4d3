/* The way into the cache model, for an event that generated code has not dealt with itself. It is cheaper than a
   request, and uses about 200 bytes of the program's stack. */
#include "native/runtime/macros.inc"

/* lea rsp, [rsp - 128]; push VALUE; push abi::ModelEvent; call simulate */
routine tally_simulate, 6
  push rax
  flags_to_rax
  .irp reg, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
  push \reg
  .endr
  mov rdx, [rsp + 80]
  mov esi, [rsp + 88]
  mov rdi, [rsp + 96]
  call tally_simulate_event
  test al, al
  jnz 2f
1:
  .irp reg, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
  pop \reg
  .endr
  flags_from_rax
  pop rax
  ret 16 + TALLY_RED_ZONE
2:
  request TALLY_REQUEST_FIRST_MISS
  jmp 1b
