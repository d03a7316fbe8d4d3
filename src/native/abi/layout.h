// The offsets that generated code, the runtime's assembly and its C++ all use. Macros, since the assembler reads them.
//
// Each thread has a window of address space that GS points at. Only the parts in use are mapped:
//
//   0                private to the process: the runtime's Thread, and its stack
//   TALLY_ARENA      shared with the profile's reader from here on: abi::Arena
//   ...              the program's area: its counters, then its sites
//   TALLY_LIBRARIES  the libraries' areas
//   TALLY_HEAP       site tables and other records
//   TALLY_RING       trace events
//   TALLY_NODES      the calling-context tree
#pragma once

// Changes with anything that a rewritten file, a raw profile and their readers must agree on.
#define TALLY_ABI_VERSION 1

#define TALLY_GRANULE 0x40000
#define TALLY_ARENA 0x40000
#define TALLY_PROGRAM_AREA 0x80000
#define TALLY_LIBRARIES 0x08000000
#define TALLY_HEAP 0x30000000
#define TALLY_RING 0x3fc00000
#define TALLY_RING_SIZE 0x400000
#define TALLY_NODES 0x40000000
#define TALLY_WINDOW 0x80000000

// The runtime's Process. Its address is fixed so that every module's copy of the runtime finds it. It lies just below
// where Linux loads programs, which the sanitizers accept too.
#define TALLY_PROCESS 0x555400000000

// runtime::Thread
#define TALLY_THREAD_SELF 8
#define TALLY_THREAD_OWNER 16
#define TALLY_THREAD_PARENT 24
#define TALLY_THREAD_TOP 32
#define TALLY_THREAD_LIMIT 40
#define TALLY_THREAD_BOTTOM 48
#define TALLY_THREAD_SWITCH_LOW 56
#define TALLY_THREAD_SWITCHED 64
#define TALLY_THREAD_TRACING 65
#define TALLY_THREAD_LOADING 66
#define TALLY_THREAD_EXITED 67
#define TALLY_THREAD_CHILD_SHIFT 68
#define TALLY_THREAD_CHILDREN 72
#define TALLY_THREAD_STACK_TOP TALLY_ARENA

// abi::RuntimeHeader
#define TALLY_HEADER_RETURN_TABLE 8
#define TALLY_HEADER_CODE 16
#define TALLY_HEADER_CODE_SIZE 24
#define TALLY_HEADER_HAS_STACKS 32

// abi::Arena
#define TALLY_ARENA_CLOCK (TALLY_ARENA + 0)
#define TALLY_ARENA_NODE (TALLY_ARENA + 8)
#define TALLY_ARENA_IDLE (TALLY_ARENA + 12)
#define TALLY_ARENA_TRACE_HEAD (TALLY_ARENA + 16)
#define TALLY_ARENA_TRACE_TAIL (TALLY_ARENA + 64)

// abi::Slot and abi::Site
#define TALLY_SLOT_DESTINATION 8
#define TALLY_SLOT_COUNT 16
#define TALLY_SLOT_CLOCK 24
#define TALLY_SLOT_TARGET 28
#define TALLY_TARGET_IS_ELSEWHERE 0x20000000
#define TALLY_TARGET_IS_FOREIGN 0x80000000
#define TALLY_SITE_TABLE 24
#define TALLY_SLOT_SIZE 32
#define TALLY_HASH_FACTOR 0x9e3779b1

// abi::Node
#define TALLY_NODE_SELF 8
#define TALLY_NODE_CALLS 16
#define TALLY_NODE_CHILDREN 32
#define TALLY_NODE_BUCKETS 8

// runtime::StackFrame
#define TALLY_FRAME_NODE 8
#define TALLY_FRAME_ID 12
#define TALLY_FRAME_SIZE 16

// abi::ModuleState, which ends where the module's copy of the runtime begins
#define TALLY_STATE_SIZE 16
#define TALLY_STATE_STRAY_SITE 4

#define TALLY_RED_ZONE 128
#define TALLY_SYSCALL_TABLE_SIZE 512

// What generated code and the assembly ask of the runtime's C++. The bits above the lowest eight are an argument.
// A number as large as a frame asks to enter that frame.
#define TALLY_REQUEST_MISS 0
#define TALLY_REQUEST_SYSCALL 1
#define TALLY_REQUEST_AFTER_CLONE 2
#define TALLY_REQUEST_BEFORE_CALL 3
#define TALLY_REQUEST_AFTER_CALL 4
#define TALLY_REQUEST_USES_GS 5
#define TALLY_REQUEST_LEAVE 7
#define TALLY_REQUEST_LAND 8
#define TALLY_REQUEST_JUMP 9
#define TALLY_REQUEST_RING_FULL 10
#define TALLY_REQUEST_SIGNAL 11
#define TALLY_REQUEST_HANDLER_RETURNED 6
