/* Opens and closes frames for code that does not do so in line. frames.cc has the cases that these leave over. */
#include "native/runtime/macros.inc"

/* `sp` is how far above rsp the callee's return address is, or will be. The two arguments are at [rsp + 8] and
   [rsp + 16]: the key, and the instructions to charge times 256 plus the bucket. */
.macro open_routine name, what, sp, popped
routine \name, 6
  spill 1, rcx, rdx, rsi, rdi
  mov eax, gs:[TALLY_WINDOW_NODE]
  .if \what == TALLY_REQUEST_TAIL_CALL
  lea rcx, [rsp + \sp]
  cmp rcx, gs:[rax + TALLY_NODE_SP]
  jne 2f
  .endif
  mov esi, [rsp + 8]
  movzx edx, byte ptr [rsp + 16]
  find_child 2f
  movsxd rdx, dword ptr [rsp + 16]
  sar rdx, 8
  open_child rdx, \sp
1:
  reload 1, rcx, rdx, rsi, rdi
  ret \popped
2:
  request \what, \sp
  jmp 1b
.endm

/* push STEP_AND_BUCKET; push KEY; call open; call FUNCTION */
  open_routine tally_open, TALLY_REQUEST_CALL, 16, 16
/* The same after lea rsp, [rsp - 128]. */
  open_routine tally_open_keeping_red_zone, TALLY_REQUEST_CALL, (16+TALLY_RED_ZONE), (16+TALLY_RED_ZONE)
/* lea rsp, [rsp - 128]; push STEP_AND_BUCKET; push KEY; call open_tail; jmp FUNCTION */
  open_routine tally_open_tail, TALLY_REQUEST_TAIL_CALL, (24+TALLY_RED_ZONE), (16+TALLY_RED_ZONE)

/* mov dword [rsp - 8], STEP; jmp close_and_return
   close_and_swap goes on as swapped_return. */
.macro close_routine name, keeps_flags, end:vararg
routine \name, 6
  spill \keeps_flags, rcx, rdx
  mov eax, gs:[TALLY_WINDOW_NODE]
  movsxd rdx, dword ptr [rsp - 8]
  add gs:[rax + TALLY_NODE_SELF], rdx
  cmp rsp, gs:[rax + TALLY_NODE_SP]
  jne 2f
  mov ecx, gs:[rax + TALLY_NODE_RETURNS_TO]
  mov gs:[TALLY_WINDOW_NODE], ecx
  advance_clock rdx
1:
  reload \keeps_flags, rcx, rdx
  \end
2:
  add gs:[TALLY_WINDOW_CLOCK], rdx
  request TALLY_REQUEST_LEAVE
  jmp 1b
.endm

  close_routine tally_close_and_return, 0, ret
  close_routine tally_close_and_return_keeping_flags, 1, ret
  close_routine tally_close_and_swap, 0, jmp tally_swapped_return
  close_routine tally_close_and_swap_keeping_flags, 1, jmp tally_swapped_return_keeping_flags
