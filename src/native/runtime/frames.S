/* The usual cases of opening and closing a frame. stacks.cc has the rest, and explains the method. */
#include "native/runtime/macros.inc"

/* Moves the clock into the current node, and leaves that node in eax. */
.macro charge
  mov eax, gs:[TALLY_ARENA_NODE]
  mov rcx, gs:[TALLY_ARENA_CLOCK]
  mov qword ptr gs:[TALLY_ARENA_CLOCK], 0
  add gs:[rax + TALLY_NODE_SELF], rcx
.endm

/* To and from the red zone: the flags if need be, and the registers that are named. */
.macro spill keeps_flags, registers:vararg
  .set place, 16
  .irp reg, \registers
  mov [rsp - place], \reg
  .set place, place + 8
  .endr
  .if \keeps_flags
  flags_to_rax
  mov [rsp - 8], rax
  .endif
.endm

.macro reload keeps_flags, registers:vararg
  .if \keeps_flags
  mov rax, [rsp - 8]
  flags_from_rax
  .endif
  .set place, 16
  .irp reg, \registers
  mov \reg, [rsp - place]
  .set place, place + 8
  .endr
.endm

/* lea rsp, [rsp - 128]; push FRAME; call enter */
.macro enter_routine name, keeps_flags
routine \name, 6
  spill \keeps_flags, rax, rcx, rdx, rsi
  cmp word ptr gs:[TALLY_THREAD_SWITCHED], 0
  jne .Lattend\@
.Lcharge\@:
  charge
  mov rdx, gs:[TALLY_THREAD_TOP]
  lea rcx, [rsp + 16 + TALLY_RED_ZONE]
  cmp rcx, [rdx]
  jae .Lnot_deeper\@
  add rdx, TALLY_FRAME_SIZE
  cmp rdx, gs:[TALLY_THREAD_LIMIT]
  jae .Lslow\@
  mov [rdx], rcx
.Lfind_child\@:
  mov esi, [rsp + 8]
  mov ecx, esi
  and ecx, TALLY_NODE_BUCKETS - 1
  mov ecx, gs:[rax + rcx * 4 + TALLY_NODE_CHILDREN]
  cmp esi, gs:[rcx]
  jne .Lother_child\@
.Lopen\@:
  inc qword ptr gs:[rcx + TALLY_NODE_CALLS]
  mov [rdx + TALLY_FRAME_NODE], ecx
  mov [rdx + TALLY_FRAME_ID], esi
  mov gs:[TALLY_THREAD_TOP], rdx
  mov gs:[TALLY_ARENA_NODE], ecx
  reload \keeps_flags, rax, rcx, rdx, rsi
  ret 8 + TALLY_RED_ZONE

.Lnot_deeper\@:
  jne .Lslow\@
  /* A tail call takes over its caller's frame. */
  mov eax, [rdx - TALLY_FRAME_SIZE + TALLY_FRAME_NODE]
  jmp .Lfind_child\@

.Lother_child\@:
  mov [rsp - 48], rdx
  lea edx, [rsi + rax * 8]
  imul edx, edx, TALLY_HASH_FACTOR
  mov ecx, gs:[TALLY_THREAD_CHILD_SHIFT]
  shr edx, cl
  mov rcx, gs:[TALLY_THREAD_CHILDREN]
  lea rdx, [rcx + rdx * 8]
.Lprobe\@:
  mov ecx, [rdx]
  jrcxz .Lnew_child\@
  add rdx, 8
  cmp eax, [rdx - 4]
  jne .Lprobe\@
  cmp esi, gs:[rcx]
  jne .Lprobe\@
  mov edx, esi
  and edx, TALLY_NODE_BUCKETS - 1
  mov gs:[rax + rdx * 4 + TALLY_NODE_CHILDREN], ecx
  mov rdx, [rsp - 48]
  jmp .Lopen\@
.Lnew_child\@:
  mov rdx, [rsp - 48]
  lea rsp, [rsp - 48]
  call find_or_make_child
  lea rsp, [rsp + 48]
  jmp .Lopen\@

.Lattend\@:
  cmp byte ptr gs:[TALLY_THREAD_SWITCHED], 0
  jne .Lslow\@
  lea rsp, [rsp - 48]
  call tally_trace
  lea rsp, [rsp + 48]
  jmp .Lcharge\@

.Lslow\@:
  reload \keeps_flags, rax, rcx, rdx, rsi
  /* The frame is its own request. */
  jmp tally_request
.endm

  enter_routine tally_enter, 0
  enter_routine tally_enter_keeping_flags, 1

/* From the parent in eax and the frame in esi, to the child in ecx. */
find_or_make_child:
  .irp reg, rdx, rsi, rdi, r8, r9, r10, r11, rbp
  push \reg
  .endr
  mov rbp, rsp
  and rsp, -16
  mov edi, eax
  call tally_child
  mov ecx, eax
  mov rsp, rbp
  .irp reg, rbp, r11, r10, r9, r8, rdi, rsi, rdx
  pop \reg
  .endr
  ret

/* Closes the frame whose return address is at rsp + `slot`. */
.macro leave_routine name, slot, keeps_flags
routine \name, 6
  spill \keeps_flags, rax, rcx
  cmp word ptr gs:[TALLY_THREAD_SWITCHED], 0
  jne .Lattend\@
.Lcharge\@:
  charge
  mov rax, gs:[TALLY_THREAD_TOP]
  .if \slot
  lea rcx, [rsp + \slot]
  cmp rcx, [rax]
  .else
  cmp rsp, [rax]
  .endif
  jne .Lmismatch\@
  mov ecx, [rax - TALLY_FRAME_SIZE + TALLY_FRAME_NODE]
  sub rax, TALLY_FRAME_SIZE
  mov gs:[TALLY_THREAD_TOP], rax
.Ldone\@:
  mov gs:[TALLY_ARENA_NODE], ecx
  reload \keeps_flags, rax, rcx
  .if \slot
  ret TALLY_RED_ZONE
  .else
  ret
  .endif

.Lattend\@:
  cmp byte ptr gs:[TALLY_THREAD_SWITCHED], 0
  jne .Lslow\@
  lea rsp, [rsp - 24]
  call tally_trace
  lea rsp, [rsp + 24]
  jmp .Lcharge\@

.Lmismatch\@:
  /* A return from a leaf, or from a call within the function, which put nothing on the shadow stack. */
  mov ecx, [rax + TALLY_FRAME_NODE]
  jb .Ldone\@
.Lslow\@:
  reload \keeps_flags, rax, rcx
  .if \slot
  pass_request TALLY_REQUEST_LEAVE
  .else
  request TALLY_REQUEST_LEAVE
  ret
  .endif
.endm

  /* jmp leave_and_return, with the flags dead */
  leave_routine tally_leave_and_return, 0, 0
  /* lea rsp, [rsp - 128]; call leave */
  leave_routine tally_leave, (8+TALLY_RED_ZONE), 1

/* Logs the innermost frame with the time spent in it. Changes rax and rcx. A signal that comes before the head has
   moved makes it start again, since the handler's events take the slot. */
routine tally_trace
  mov rax, gs:[TALLY_ARENA_TRACE_HEAD]
  mov rcx, rax
  sub rcx, gs:[TALLY_ARENA_TRACE_TAIL]
  cmp rcx, TALLY_RING_SIZE
  jae 1f
  and eax, TALLY_RING_SIZE - 1
  mov rcx, gs:[TALLY_ARENA_CLOCK]
  mov gs:[rax + TALLY_RING], rcx
  mov rcx, gs:[TALLY_THREAD_TOP]
  mov ecx, [rcx + TALLY_FRAME_ID]
  mov gs:[rax + TALLY_RING + 8], ecx
  mov rcx, gs:[TALLY_THREAD_TOP]
  sub rcx, gs:[TALLY_THREAD_BOTTOM]
  mov gs:[rax + TALLY_RING + 12], ecx
routine tally_trace_commit, 0
  add qword ptr gs:[TALLY_ARENA_TRACE_HEAD], 16
  ret
1:
  request TALLY_REQUEST_RING_FULL
  jmp tally_trace
