/* The ways into the cache model, for an event that generated code has not dealt with itself. They are cheaper than a
   request, and use about 200 bytes of the program's stack. */
#include "native/runtime/macros.inc"

/* lea rsp, [rsp - 128]; push VALUE; push abi::ModelEvent; call NAME */
.macro model_routine name, usual_case
routine \name, 6
  push rax
  flags_to_rax
  push rax
  push rdi
  lea rdi, [rsp + 24]
  call \usual_case
  test al, al
  jz any_event
.L\name\()_done:
  pop rdi
  pop rax
  flags_from_rax
  pop rax
  ret 16 + TALLY_RED_ZONE
.endm

  model_routine tally_simulate_data, tally_model_data_hit
  model_routine tally_simulate_fetch, tally_model_fetch_hit
  model_routine tally_simulate_branch, tally_model_branch

any_event:
  lea rdi, [rsp + 24]
  .irp reg, rcx, rdx, rsi, r8, r9, r10, r11
  push \reg
  .endr
  call tally_model_event
  .irp reg, r11, r10, r9, r8, rsi, rdx, rcx
  pop \reg
  .endr
  test al, al
  jz .Ltally_simulate_data_done
  request TALLY_REQUEST_FIRST_MISS
  jmp .Ltally_simulate_data_done
