/* Finds where an indirect transfer goes in the copy, and counts it.

   All of these see the stack alike: the target at [rsp - 8], the site at [rsp - 16], and below [rsp - 24] room for
   registers. That is the red zone, which signals leave alone. */
#include "native/runtime/macros.inc"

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
  request TALLY_REQUEST_NEW_TARGET
  jmp .Lfound_\name
.endm

/* With swapped returns: makes the address at `place` the copy's, if it is a return address of this module.
   Goes to `other` for any other address in the module's code, and to `outside` for the rest. Changes rax and rdx. */
.macro unswap place, other, outside
  lea rdx, [rip + tally_header]
  mov rax, \place
  sub rax, rdx
  sub rax, [rdx + TALLY_HEADER_CODE]
  cmp rax, [rdx + TALLY_HEADER_CODE_SIZE]
  jae \outside
  add rdx, [rdx + TALLY_HEADER_RETURN_TABLE]
  movsxd rax, dword ptr [rdx + rax * 4]
  test rax, rax
  jz \other
  add \place, rax
.endm

/* Does what the slot in ecx asks beyond the jump: charges instructions, and opens or closes frames. The program's rsp is
   `sp` above this one. With `leaves_module`, the return address is made the copy's for code elsewhere, which returns
   without the help of swapped_return. Changes rax, rcx and rdx. */
.macro adjust name, sp, leaves_module
  .if \leaves_module
  test dword ptr gs:[rcx + TALLY_SLOT_TARGET], TALLY_TARGET_IS_ELSEWHERE
  jnz .Lelsewhere_\name
  .endif
.Lcharge_\name:
  test dword ptr gs:[rcx + TALLY_SLOT_TARGET], TALLY_TARGET_HAS_LINK
  jnz .Llink_\name
  movsxd rdx, dword ptr gs:[rcx + TALLY_SLOT_STEP]
  add gs:[TALLY_WINDOW_CLOCK], rdx
  mov eax, gs:[TALLY_WINDOW_NODE]
  add gs:[rax + TALLY_NODE_SELF], rdx
.Ladjusted_\name:
.endm

.macro adjust_slowly name, sp, leaves_module
  .if \leaves_module
.Lelsewhere_\name:
  unswap [rsp+\sp], .Lunswapped_\name, .Lother_module_\name
.Lunswapped_\name:
  mov rax, gs:[TALLY_WINDOW_THREAD]
  mov edx, gs:[TALLY_WINDOW_NODE]
  mov [rax + TALLY_THREAD_CALLER], edx
  jmp .Lcharge_\name
  /* After a tail call, the return address may be an original one of another module. */
.Lother_module_\name:
  cmp byte ptr [rdx + TALLY_HEADER_SHARES_RETURNS], 0
  je .Lunswapped_\name
  request TALLY_REQUEST_RETURN_TO_COPY, \sp
  jmp .Lunswapped_\name
  .endif
.Llink_\name:
  mov [rsp - 56], rsi
  mov [rsp - 64], rdi
  mov esi, gs:[rcx + TALLY_SLOT_STEP]
  mov eax, gs:[TALLY_WINDOW_NODE]
  cmp byte ptr gs:[rsi + TALLY_LINK_KIND], TALLY_LINK_TAIL_CALL
  jb .Lopen_\name
  ja .Lask_\name
  lea rcx, [rsp + \sp]
  cmp rcx, gs:[rax + TALLY_NODE_SP]
  jne .Lask_\name
.Lopen_\name:
  movzx edx, byte ptr gs:[rsi + TALLY_LINK_BUCKET]
  find_child .Lask_\name
  movsxd rdx, dword ptr gs:[rsi + TALLY_LINK_STEP]
  open_child rdx, \sp
.Lfollowed_\name:
  mov rsi, [rsp - 56]
  mov rdi, [rsp - 64]
  jmp .Ladjusted_\name
.Lask_\name:
  request TALLY_REQUEST_TRANSFER, \sp
  jmp .Lfollowed_\name
.endm

/* Jumped to or called, with the flags dead. */
routine tally_probe, 6
  spill 0, rcx, rdx
  find_slot probe
  reload 0, rcx, rdx
  jmp qword ptr [rsp - 8]
  find_slot_slowly probe

/* The same for modules with stacks, a clock or swapped returns. */
.macro adjusting_probe name, keeps_flags
routine \name, 6
  spill \keeps_flags, rcx, rdx
  find_slot \name
  adjust \name, 0, 1
  reload \keeps_flags, rcx, rdx
  jmp qword ptr [rsp - 8]
  find_slot_slowly \name
  adjust_slowly \name, 0, 1
.endm

  adjusting_probe tally_probe_and_adjust, 0
  adjusting_probe tally_probe_keeping_flags, 1

/* lea rsp, [rsp - 128]; push ADDRESS; push SITE; call translate; pop ADDRESS */
routine tally_translate
  lea rsp, [rsp + 24]
  spill 1, rcx, rdx
  find_slot translate
  adjust translate, TALLY_RED_ZONE, 0
  reload 1, rcx, rdx
  lea rsp, [rsp - 24]
  ret 8
  find_slot_slowly translate
  adjust_slowly translate, TALLY_RED_ZONE, 0

/* lea rsp, [rsp - 128]; push TARGET; push SITE; call careful_jump
   Only `ret` can both jump and step back over the red zone. */
routine tally_careful_jump
  lea rsp, [rsp + 24]
  spill 1, rcx, rdx
  find_slot jump
  adjust jump, TALLY_RED_ZONE, 1
  reload 1, rcx, rdx
  lea rsp, [rsp - 8]
  ret TALLY_RED_ZONE
  find_slot_slowly jump
  adjust_slowly jump, TALLY_RED_ZONE, 1

/* Stands for `ret` in a module with swapped returns. The processor foresees the copy's address, which the call pushed. */
.macro swapped_return name, keeps_flags
routine \name, 6
  spill \keeps_flags, rdx
  unswap [rsp], 2f, 3f
1:
  reload \keeps_flags, rdx
  ret
3:
  cmp byte ptr [rdx + TALLY_HEADER_SHARES_RETURNS], 0
  je 1b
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
