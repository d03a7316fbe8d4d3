// The offsets that generated code, the runtime's assembly and its C++ all use. They are macros, since the assembler
// reads them too.
//
// Each thread counts in a window: 4 GiB of address space that the GS segment points at. Only the parts in use are
// mapped, from the process's counter file. A thread that does little fits in the first 64 KiB and the modules' areas.
//
//   0                     zeros, which stand for "no node" in the call tree
//   TALLY_WINDOW_HEADER   abi::Window
//   TALLY_PARENT_GUESSES  for each of some places on the stack, the node of the last call from there
//   TALLY_FIRST_NODES     the first nodes of the call tree
//   TALLY_FIRST_HEAP      the first tables of indirect targets
//   TALLY_PROGRAM_AREA    the program's area: its counters, then its sites
//   TALLY_LIBRARIES       the libraries' areas
//   TALLY_HEAP            more tables
//   TALLY_MODEL           the cache model's first level, and its predictors
//   TALLY_RING            trace events
//   TALLY_NODES           more nodes
//   TALLY_ACCOUNTS        system calls, allocations and misses
#pragma once

// Changes with anything that a rewritten file, a counter file and their readers must agree on.
#define TALLY_ABI_VERSION 2

#define TALLY_WINDOW_HEADER 64
#define TALLY_PARENT_GUESSES 0x800
#define TALLY_FIRST_NODES 0x1000
#define TALLY_FIRST_HEAP 0x8000
#define TALLY_PROGRAM_AREA 0x10000
#define TALLY_LIBRARIES 0x08000000
#define TALLY_HEAP 0x30000000
#define TALLY_MODEL 0x3fa00000
#define TALLY_RING 0x3fc00000
#define TALLY_RING_SIZE 0x400000
#define TALLY_RING_STRIDE 0x10000
#define TALLY_NODES 0x40000000
#define TALLY_ACCOUNTS 0xc0000000
#define TALLY_WINDOW 0x100000000

// The runtime's private memory, which starts with its Process. The address is fixed so that every module's copy of the
// runtime finds it. It lies just below where Linux loads programs, which the sanitizers accept too.
#define TALLY_PROCESS 0x555400000000
#define TALLY_PROCESS_DETACHED 4096

// abi::Window
#define TALLY_WINDOW_NODE (TALLY_WINDOW_HEADER + 0)
#define TALLY_WINDOW_SYSCALL (TALLY_WINDOW_HEADER + 4)
#define TALLY_WINDOW_CLOCK (TALLY_WINDOW_HEADER + 8)
#define TALLY_WINDOW_REQUEST (TALLY_WINDOW_HEADER + 16)
#define TALLY_WINDOW_STACK (TALLY_WINDOW_HEADER + 24)
#define TALLY_WINDOW_THREAD (TALLY_WINDOW_HEADER + 32)
#define TALLY_WINDOW_OWNER (TALLY_WINDOW_HEADER + 40)
#define TALLY_WINDOW_TRACE_HEAD (TALLY_WINDOW_HEADER + 48)
#define TALLY_WINDOW_ENTRY_MODE (TALLY_WINDOW_HEADER + 56)
#define TALLY_WINDOW_LOADING (TALLY_WINDOW_HEADER + 57)
#define TALLY_WINDOW_SWITCHED (TALLY_WINDOW_HEADER + 58)
#define TALLY_WINDOW_TRACING (TALLY_WINDOW_HEADER + 59)
#define TALLY_WINDOW_TRACE_TAIL (TALLY_WINDOW_HEADER + 64)
#define TALLY_WINDOW_HOOKS_BEFORE (TALLY_WINDOW_HEADER + 128)
#define TALLY_WINDOW_HOOKS_AFTER (TALLY_WINDOW_HEADER + 384)

// Window::syscall holds this plus the number of the system call that the thread is in.
#define TALLY_IN_SYSCALL 0x10000

// Window::tracing holds the clock of the timeline, or 0.
#define TALLY_TRACES_INSTRUCTIONS 1
#define TALLY_TRACES_TICKS 2

// abi::EntryMode
#define TALLY_ENTRY_BLOCKS_SIGNALS 1
#define TALLY_ENTRY_KEEPS_STACK 2

// runtime::Thread
#define TALLY_THREAD_CALLER 0
#define TALLY_THREAD_CAREFUL_MODE 4

// abi::RuntimeHeader
#define TALLY_HEADER_RETURN_TABLE 8
#define TALLY_HEADER_CODE 16
#define TALLY_HEADER_CODE_SIZE 24
#define TALLY_HEADER_HAS_STACKS 32
#define TALLY_HEADER_HAS_CLOCK 33
#define TALLY_HEADER_SHARES_RETURNS 34
#define TALLY_HEADER_SIZE 40

// abi::Slot, abi::Target and abi::Site
#define TALLY_SLOT_DESTINATION 8
#define TALLY_SLOT_COUNT 16
#define TALLY_SLOT_STEP 24
#define TALLY_SLOT_TARGET 28
#define TALLY_TARGET_HAS_LINK 0x10000000
#define TALLY_TARGET_IS_ELSEWHERE 0x20000000
#define TALLY_TARGET_IS_FOREIGN 0x80000000
#define TALLY_SITE_TABLE 24
#define TALLY_SLOT_SIZE 32
#define TALLY_HASH_FACTOR 0x9e3779b1

// abi::FrameLink
#define TALLY_LINK_STEP 8
#define TALLY_LINK_BUCKET 16
#define TALLY_LINK_KIND 17
#define TALLY_LINK_CALL 0
#define TALLY_LINK_TAIL_CALL 1

// abi::Node
#define TALLY_NODE_NEXT 4
#define TALLY_NODE_CALLS 16
#define TALLY_NODE_SELF 24
#define TALLY_NODE_SP 32
#define TALLY_NODE_RETURNS_TO 40
#define TALLY_NODE_BUCKETS 44
#define TALLY_NODE_MORE 60
#define TALLY_BUCKETS_IN_NODE 4
#define TALLY_BUCKETS_IN_EXTENSION 14
#define TALLY_KEY_IS_ALIAS 0x80000000

// abi::ModuleState, which ends where the module's copy of the runtime begins
#define TALLY_STATE_SIZE 16
#define TALLY_STATE_STRAY_SITE 4

#define TALLY_RED_ZONE 128
// A thread that has no stack of its own goes on this far below the top of its runtime stack.
#define TALLY_SPARE_STACK 0x8000

// The runtime's routines for generated code. The assembly files of the runtime say how each is called.
#define TALLY_ROUTINES                                                                                                \
  request, start, start_recorded, enter_from_outside, after_foreign_call, before_syscall, probe, probe_and_adjust,    \
      probe_keeping_flags, translate, careful_jump, swapped_return, swapped_return_keeping_flags, open,               \
      open_keeping_red_zone, open_tail, close_and_return, close_and_return_keeping_flags, close_and_swap,             \
      close_and_swap_keeping_flags, signal_return, signal_return_end, simulate_data, simulate_fetch, simulate_branch, \
      simulate_indirect_branch

// What generated code and the assembly ask of the runtime's C++. The bits above the lowest eight are an argument.
#define TALLY_REQUEST_NEW_TARGET 0
#define TALLY_REQUEST_BEFORE_SYSCALL 1
#define TALLY_REQUEST_AFTER_SYSCALL 2
#define TALLY_REQUEST_BEFORE_CALL 3
#define TALLY_REQUEST_AFTER_CALL 4
#define TALLY_REQUEST_USES_GS 5
#define TALLY_REQUEST_SIGNAL 6
#define TALLY_REQUEST_HANDLER_RETURNED 7
#define TALLY_REQUEST_DEPART 8
#define TALLY_REQUEST_CALL 9
#define TALLY_REQUEST_TAIL_CALL 10
#define TALLY_REQUEST_ENTER 11
#define TALLY_REQUEST_LEAVE 12
#define TALLY_REQUEST_LAND 13
#define TALLY_REQUEST_TRANSFER 14
#define TALLY_REQUEST_RING_ROOM 15
#define TALLY_REQUEST_TO_ORIGINAL 16
#define TALLY_REQUEST_CLIENT 17
#define TALLY_REQUEST_REGION_FUNCTION 18
#define TALLY_REQUEST_ALLOCATOR 19
#define TALLY_REQUEST_FIRST_MISS 20
#define TALLY_REQUEST_MANY_ACCESSES 21
#define TALLY_REQUEST_RETURN_TO_COPY 22
