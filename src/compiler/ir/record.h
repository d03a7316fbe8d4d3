// The layout of a counter file, which a program built with the compiler plugin writes.
//
// The file is a sequence of records, one for each translation unit in each process. A process appends its records as
// it starts and maps their counters into memory, so the file is complete however the process ends. A record is:
//
//   RecordHeader, the path of the program or library, the command (each word ends in NUL), the unit's description,
//   zeros up to a page boundary, the 64-bit counters (see unit.h), zeros up to a page boundary.
//
// A process holds a write lock on byte kAppendLockByte while it appends, and a read lock on byte kInUseLockByte for as
// long as it counts. They are locks of the open file (F_OFD_SETLK), which the mapping keeps open.
//
// The runtime includes this header, so it must stay free of library code.
#pragma once

#include "base/support/integers.h"

namespace tally::ir {

constexpr u64 kRecordMagic = 0x325249594c4c4154;  // "TALLYIR2"
// Version 1 has no process ids, no endings, no list of functions left out, and no BlockShape::always_branches.
constexpr u64 kRecordMagicOfVersion1 = 0x315249594c4c4154;
constexpr i64 kAppendLockByte = 0;
constexpr i64 kInUseLockByte = 1;
constexpr u64 kPageSize = 4096;

struct RecordHeader {
  u64 magic;
  u64 run;  // the same in a process and its forked children
  u64 description_hash;
  u32 description_size;
  u32 counters;
  u32 path_size;
  u32 command_size;
  u16 is_program;     // 0 for a shared library
  u16 lacks_records;  // set in a file's first record when a later one could not be written
  u32 process;
};

constexpr u64 counters_offset(const RecordHeader& header) {
  return align_up(sizeof header + u64{header.path_size} + header.command_size + header.description_size, kPageSize);
}

constexpr u64 counters_size(u64 counters) { return align_up(counters * sizeof(u64), kPageSize); }

// A unit's counters end in a hash table of its indirect calls.
struct CallSlot {
  u64 key;  // 0 while the slot is free; else the call's number << kAddressBits | the target's address
  u64 count;
};

constexpr int kAddressBits = 47;
constexpr u64 kMaxCallSites = u64{1} << (64 - kAddressBits);

// The top bit of a unit's count of lost calls. It is set when a child that the runtime does not know uses the counters.
constexpr u64 kSharedWithChild = u64{1} << 63;

// A unit's last counter says how its counting ended. It is still 0 if the process was killed.
constexpr u64 kExitStatusMask = 0xff;
constexpr u64 kHasExitStatus = 1 << 8;
constexpr u64 kProcessEnded = 1 << 9;         // by exit or exec; this holds for all records of the process
constexpr u64 kLibraryUnloaded = 1 << 10;     // by exit or dlclose
constexpr u64 kThreadsWereRunning = 1 << 11;  // other threads than the one that ended the process

// What the plugin generates for each translation unit, and the unit's initialiser hands to the runtime.
struct Registration {
  Registration* next;  // the runtime's list
  u64* counters;       // whole pages of their own
  const u8* description;
  u64 description_hash;
  u32 description_size;
  u32 counter_count;
};

}  // namespace tally::ir
