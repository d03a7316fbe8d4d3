/* Finds where an indirect transfer goes in the copy, and counts it.

   All of these see the stack alike: the target at [rsp - 8], the site at [rsp - 16], and below [rsp - 24] room for
   registers. That is the red zone, which signals leave alone. */
#include "native/runtime/macros.inc"

.macro spill
  mov [rsp - 32], rax
  mov [rsp - 40], rcx
  mov [rsp - 48], rdx
.endm

.macro unspill
  mov rax, [rsp - 32]
  mov rcx, [rsp - 40]
  mov rdx, [rsp - 48]
.endm

.macro save_flags is_needed=1
  .if \is_needed
  flags_to_rax
  mov [rsp - 56], rax
  .endif
.endm

.macro restore_flags is_needed=1
  .if \is_needed
  mov rax, [rsp - 56]
  flags_from_rax
  .endif
.endm

/* Replaces the target by its destination, and leaves the slot in ecx. */
.macro find_slot name
  mov ecx, [rsp - 16]
  mov rax, [rsp - 8]
  mov ecx, gs:[rcx + TALLY_SITE_TABLE]
  imul edx, eax, TALLY_HASH_FACTOR
  shr edx, cl
  and ecx, -TALLY_SLOT_SIZE
  jz .Lmiss_\name
  shl edx, 5
  add ecx, edx
.Lcompare_\name:
  cmp rax, gs:[rcx]
  jne .Lnext_\name
.Lfound_\name:
  mov rax, gs:[rcx + TALLY_SLOT_DESTINATION]
  mov [rsp - 8], rax
  inc qword ptr gs:[rcx + TALLY_SLOT_COUNT]
.endm

/* The rest of find_slot, out of line. The request returns the slot in rcx. */
.macro find_slot_slowly name
.Lnext_\name:
  cmp qword ptr gs:[rcx], 0
  je .Lmiss_\name
  add ecx, TALLY_SLOT_SIZE
  jmp .Lcompare_\name
.Lmiss_\name:
  request TALLY_REQUEST_MISS
  jmp .Lfound_\name
.endm

.macro add_slots_clock
  movsxd rax, dword ptr gs:[rcx + TALLY_SLOT_CLOCK]
  add gs:[TALLY_ARENA_CLOCK], rax
.endm

/* With swapped returns: makes the address at `place` the copy's, if it is a return address of this module.
   Goes to `other` for any other address in the module's code. Changes rax and rdx. */
.macro unswap place, other
  lea rdx, [rip + tally_header]
  mov rax, \place
  sub rax, rdx
  sub rax, [rdx + TALLY_HEADER_CODE]
  cmp rax, [rdx + TALLY_HEADER_CODE_SIZE]
  jae .Lunswapped\@
  add rdx, [rdx + TALLY_HEADER_RETURN_TABLE]
  movsxd rax, dword ptr [rdx + rax * 4]
  test rax, rax
  jz \other
  add \place, rax
.Lunswapped\@:
.endm

/* Jumped to or called, with the flags dead. */
routine tally_probe, 6
  spill
  find_slot probe
  unspill
  jmp qword ptr [rsp - 8]
  find_slot_slowly probe

/* The same for modules with stacks or swapped returns. Code elsewhere returns without their help. */
.macro adjusting_probe name, keeps_flags
routine \name, 6
  spill
  save_flags \keeps_flags
  find_slot \name
  add_slots_clock
  test dword ptr gs:[rcx + TALLY_SLOT_TARGET], TALLY_TARGET_IS_ELSEWHERE
  jnz 2f
1:
  restore_flags \keeps_flags
  unspill
  jmp qword ptr [rsp - 8]
2:
  unswap [rsp], 3f
3:
  test dword ptr gs:[rcx + TALLY_SLOT_TARGET], TALLY_TARGET_IS_FOREIGN
  jz 1b
  cmp byte ptr [rip + tally_header + TALLY_HEADER_HAS_STACKS], 0
  je 1b
  /* The code there is about to switch stacks, which is settled where it comes out. */
  cmp byte ptr gs:[TALLY_THREAD_SWITCHED], 0
  jne 1b
  lea rsp, [rsp - TALLY_RED_ZONE]
  call tally_leave
  jmp 1b
  find_slot_slowly \name
.endm

  adjusting_probe tally_probe_and_adjust, 0
  adjusting_probe tally_probe_keeping_flags, 1

.macro begin_careful
  lea rsp, [rsp + 24]
  spill
  save_flags
.endm

.macro end_careful
  restore_flags
  unspill
.endm

/* push ADDRESS; push SITE; call translate; pop ADDRESS */
routine tally_translate
  begin_careful
  find_slot translate
  add_slots_clock
  end_careful
  lea rsp, [rsp - 24]
  ret 8
  find_slot_slowly translate

/* lea rsp, [rsp - 128]; push TARGET; push SITE; call careful_jump
   Only `ret` can both jump and step back over the red zone. */
routine tally_careful_jump
  begin_careful
  cmp byte ptr gs:[TALLY_THREAD_SWITCHED], 0
  je 1f
  request TALLY_REQUEST_JUMP
1:
  find_slot jump
  add_slots_clock
  test dword ptr gs:[rcx + TALLY_SLOT_TARGET], TALLY_TARGET_IS_ELSEWHERE
  jz 2f
  unswap [rsp+TALLY_RED_ZONE], 2f
2:
  end_careful
  lea rsp, [rsp - 8]
  ret TALLY_RED_ZONE
  find_slot_slowly jump

/* Stands for `ret` in a module with swapped returns. The processor foresees the copy's address, which the call pushed. */
.macro swapped_return name, keeps_flags
routine \name, 6
  mov [rsp - 32], rax
  mov [rsp - 48], rdx
  save_flags \keeps_flags
  unswap [rsp], 2f
1:
  restore_flags \keeps_flags
  mov rax, [rsp - 32]
  mov rdx, [rsp - 48]
  ret
2:
  lea rsp, [rsp - TALLY_RED_ZONE]
  push qword ptr [rsp + TALLY_RED_ZONE]
  mov eax, [rip + tally_header - TALLY_STATE_SIZE + TALLY_STATE_STRAY_SITE]
  push rax
  call tally_translate
  pop qword ptr [rsp + TALLY_RED_ZONE]
  lea rsp, [rsp + TALLY_RED_ZONE]
  jmp 1b
.endm

  swapped_return tally_swapped_return, 0
  swapped_return tally_swapped_return_keeping_flags, 1
