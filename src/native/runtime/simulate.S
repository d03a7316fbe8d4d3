/* The ways into the cache model, for an event that generated code has not dealt with itself. They are cheaper than a
   request, and use about 200 bytes of the program's stack. */
#include "native/runtime/macros.inc"

/* lea rsp, [rsp - 128]; push VALUE; push abi::ModelEvent; call NAME */
.macro model_routine name, function
routine \name, 6
  push rax
  flags_to_rax
  .irp reg, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
  push \reg
  .endr
  lea rdi, [rsp + 80]
  call \function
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
.endm

  model_routine tally_simulate_data, tally_model_data
  model_routine tally_simulate_fetch, tally_model_fetch
  model_routine tally_simulate_branch, tally_model_branch
  model_routine tally_simulate_indirect_branch, tally_model_indirect_branch
