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

/* Has the C++ do something. All registers survive, unless it changes them on purpose. */
.macro request what
  lea rsp, [rsp - TALLY_RED_ZONE]
  push \what
  call tally_request
.endm

/* For a routine called as `lea rsp, [rsp - 128]; call`: makes the request on behalf of its caller. */
.macro pass_request what
  push qword ptr [rsp]
  mov qword ptr [rsp + 8], \what
  jmp tally_request
.endm

.section .note.GNU-stack, "", @progbits
.text
