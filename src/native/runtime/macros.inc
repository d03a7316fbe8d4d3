/* Shared by the runtime's assembly files. */
#include "native/abi/layout.h"

.intel_syntax noprefix

.macro routine name, alignment=4
  .p2align \alignment
  .globl \name
  .hidden \name
\name:
.endm

/* The arithmetic flags, in and out of rax. Several times cheaper than pushf and popf. */
.macro flags_to_rax
  lahf
  seto al
.endm

.macro flags_from_rax
  add al, 127
  sahf
.endm

/* To and from the red zone, which signals leave alone: rax, the other registers that are named, and the flags if need
   be. The three words just below rsp are left to the caller. */
.macro spill keeps_flags, registers:vararg
  .set place, 32
  .irp reg, rax, \registers
  mov [rsp - place], \reg
  .set place, place + 8
  .endr
  .if \keeps_flags
  flags_to_rax
  mov [rsp - 80], rax
  .endif
.endm

.macro reload keeps_flags, registers:vararg
  .if \keeps_flags
  mov rax, [rsp - 80]
  flags_from_rax
  .endif
  .set place, 32
  .irp reg, rax, \registers
  mov \reg, [rsp - place]
  .set place, place + 8
  .endr
.endm

/* Has the C++ do something. All registers survive, unless it changes them on purpose. */
.macro request what, argument=0
  lea rsp, [rsp - TALLY_RED_ZONE]
  push (\argument) << 8 | \what
  call tally_request
.endm

/* The child of the node in eax that has the key in esi and is in bucket edx; abi/call_tree.h has the structure. Leaves
   the child in ecx, or goes to `missing`. Changes edx and edi. */
.macro find_child missing
  mov ecx, eax
  jmp .Lcheck_bucket\@
.Lextension\@:
  mov ecx, gs:[rcx + TALLY_NODE_MORE]
  sub edx, TALLY_BUCKETS_IN_EXTENSION
.Lcheck_bucket\@:
  cmp edx, TALLY_BUCKETS_IN_NODE
  jge .Lextension\@
  lea edx, [rcx + rdx * 4 + TALLY_NODE_BUCKETS]
  mov ecx, gs:[rdx]
.Lcompare_key\@:
  mov edi, gs:[rcx]
  and edi, ~TALLY_KEY_IS_ALIAS
  cmp edi, esi
  je .Lfound_child\@
  mov ecx, gs:[rcx + TALLY_NODE_NEXT]
  cmp ecx, gs:[rdx]
  jne .Lcompare_key\@
  jmp \missing
.Lfound_child\@:
  mov gs:[rdx], ecx
.endm

/* Opens the child in ecx, whose return address is at rsp + `sp`, after `step` instructions in the node in eax. */
.macro open_child step, sp
  add gs:[rax + TALLY_NODE_SELF], \step
  inc qword ptr gs:[rcx + TALLY_NODE_CALLS]
  cmp dword ptr gs:[rcx], 0
  cmovs ecx, gs:[rcx + TALLY_NODE_RETURNS_TO]
  lea rax, [rsp + \sp]
  mov gs:[rcx + TALLY_NODE_SP], rax
  mov gs:[TALLY_WINDOW_NODE], ecx
  advance_clock \step
.endm

/* After the node in ecx has become current: advances the clock if there is one, and logs the change if there is a
   timeline. Changes rax, rcx and rdx. */
.macro advance_clock step
  cmp byte ptr [rip + tally_header + TALLY_HEADER_HAS_CLOCK], 0
  je .Ladvanced\@
  mov rax, gs:[TALLY_WINDOW_CLOCK]
  add rax, \step
  mov gs:[TALLY_WINDOW_CLOCK], rax
  cmp byte ptr gs:[TALLY_WINDOW_TRACING], TALLY_TRACES_INSTRUCTIONS
  jb .Ladvanced\@
  je .Llog\@
  rdtsc
  shl rdx, 32
  or rax, rdx
.Llog\@:
  shl rax, 26
  shr ecx, 6
  or rax, rcx
  mov ecx, gs:[TALLY_WINDOW_TRACE_HEAD]
  and ecx, TALLY_RING_SIZE - 1
  mov gs:[rcx + TALLY_RING], rax
  add qword ptr gs:[TALLY_WINDOW_TRACE_HEAD], 8
  test ecx, TALLY_RING_STRIDE - 1
  jnz .Ladvanced\@
  request TALLY_REQUEST_RING_ROOM
.Ladvanced\@:
.endm

.section .note.GNU-stack, "", @progbits
.text
