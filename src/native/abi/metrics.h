// What a window holds beyond instruction counts: system calls, the heap, cache misses, and the region that it is for.
#pragma once

#include "base/support/integers.h"
#include "native/abi/layout.h"

namespace tally::abi {

// What one instruction did under one node of the call tree.
struct Account {
  enum Kind : u8 { system_call, heap, model };
  // What `values` hold, for each kind.
  enum SystemCall : u8 { kCount, kErrors, kCpu, kWait };
  enum Heap : u8 { kAllocations, kBytes, kLive, kLiveAtPeak, kPeakNumber };
  // Each first-level miss is followed by that of the last level. Only accesses whose number varies are counted here.
  enum Model : u8 {
    kFetchMisses,
    kReadMisses = 2,
    kWriteMisses = 4,
    kConditionalMispredicts = 6,
    kIndirectMispredicts,
    kReads,
    kWrites,
    kValues
  };
  static constexpr u8 kLastInstruction = 0xff;

  u32 next;        // in its bucket of the runtime's table
  u32 node;        // 0 without stacks
  u64 key;         // tells it from the node's other accounts of this kind
  u32 block;       // its module's area plus the block's index; 0 if it is not known
  u16 number;      // of the system call
  u8 instruction;  // within the block
  Kind kind;
  u64 values[kValues];
};

constexpr u32 kMaxAccounts = (TALLY_WINDOW - TALLY_ACCOUNTS) / sizeof(Account) / 8 * 7;

constexpr u32 account_offset(u32 index) { return TALLY_ACCOUNTS + index * sizeof(Account); }

// A live block's bytes count towards the peak if they were there when the heap last grew to a new height. Those moments
// are numbered, and an account notes its live bytes just before its first change after one.
inline u64 bytes_at_peak(const Account& account, u64 peak_number) {
  return account.values[account.values[Account::kPeakNumber] == peak_number ? Account::kLiveAtPeak : Account::kLive];
}

// The processor's time-stamp counter in nanoseconds, which is the same for the recorder and for every thread.
inline u64 nanoseconds_now(u64 tick_factor) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<u64>(Wide{__builtin_ia32_rdtsc()} * tick_factor >> 32);
}

// The runtime times a thread's system calls, and the recorder samples the rest of its time. All are nanoseconds.
struct ThreadTimes {
  u64 wall_offset;   // what to take from the time of day to get the time spent outside system calls
  u64 cpu_offset;    // the same for the thread's CPU clock
  u64 call_started;  // 0 outside a system call
  u64 final_wall;    // these two are the times outside system calls once the thread has ended
  u64 final_cpu;
  u32 account;  // of the call that it is in, if that is in this window
};

// Says which regions a window counts for. Their names follow, each ended by a zero, the innermost first. The figures
// are those of the innermost.
struct PartRecord {
  u32 names_size;
  u32 zeroings;     // the FileHeader's, when the figures were last changed
  bool is_toggled;  // for valgrind's --toggle-collect; it has no names
  bool is_uneven;   // the cost of some run is not known
  u64 count;
  u64 least;
  u64 greatest;
};

struct CacheGeometry {
  u32 sets = 0;  // a power of two, as is `line`
  u32 ways = 0;
  u32 line = 0;
};

// What generated code tells the cache model, beside an address or another value.
struct ModelEvent {
  enum Kind : u8 { read, write, modify, fetch, taken, not_taken, indirect };

  Kind kind = read;
  u8 instruction = 0;  // within its block
  u16 detail = 0;      // the size of an access, or the low bits of a branch's address
};

// The same for an instruction that touches many places: one with `rep`, a gather or a scatter.
struct ManyAccesses {
  enum Kind : u8 { copy, fill, load, compare, scan, gather, scatter };

  Kind kind : 3 = copy;
  u32 instruction : 8 = 0;
  u32 size_bits : 2 = 0;  // the logarithm of an element's size
  // The next four are for gathers and scatters.
  u32 scale_bits : 2 = 0;
  u32 last_element : 4 = 0;
  u32 has_wide_indexes : 1 = 0;
  u32 has_bit_mask : 1 = 0;
  u32 runs_while_equal : 1 = 0;  // for `compare` and `scan`
  u32 unused : 10 = 0;
};

// What their code leaves at rsp.
struct VectorOperands {
  u64 base;
  u8 indexes[64];
  u8 mask[32];
};

// A branch's two-bit counter is spread over three bits, so that one `or` or `and` both updates it after a right
// prediction and sets the sign flag to the prediction. After a wrong one, that instruction has lost nothing.
//
//   0x00  strongly not taken      0x82  weakly taken
//   0x02  weakly not taken        0x83  strongly taken
constexpr u8 kExpectsTaken = 0x80;
constexpr u8 kSetIfTaken = 0x01;
constexpr u8 kClearedIfNotTaken = 0x02;

// `counter` may have been through that instruction already.
constexpr u8 branch_counter_after(u8 counter, bool is_taken) {
  const u8 marked = is_taken ? counter | kSetIfTaken : counter & ~kClearedIfNotTaken;
  if (((marked & kExpectsTaken) != 0) == is_taken) return marked;
  const bool ends_weakly_taken = (marked & (is_taken ? kClearedIfNotTaken : kSetIfTaken)) != 0;
  return kClearedIfNotTaken | (ends_weakly_taken ? kExpectsTaken : 0);
}

// Generated code must deal with every hit here itself, with no branch that depends on the line's place in its set: the
// real processor could not predict that. So a line that is in the cache has an entry at its home, which is its number
// modulo kMaxLines, and a hit only notes the time there. Sets matter only on a miss.
//
// If a line's home is wanted by another, it moves to the spare entry of its way until it is used again.
struct FirstLevelCache {
  static constexpr u32 kMaxLines = 1 << 14;

  struct Entry {
    u64 tag;  // 0 if the entry is free
    u64 last_use;
  };

  Entry entries[2 * kMaxLines];  // the homes, and then the spares
  u16 entry_of_way[kMaxLines];   // set by set
};

// The part of the model that generated code reads, at TALLY_MODEL. It deals only with the usual cases: that a line is
// at its home, and that a branch goes the way that is predicted.
struct ModelWindow {
  // A block's first access moves the clock on by this much. Its others only add their number to what they read, so that
  // they need not wait for each other.
  static constexpr u32 kTick = 1 << 10;

  u64 clock;
  u64 fs_base;
  u32 history;  // of the last seven conditional branches
  alignas(64) u64 indirect_targets[512];
  u8 branch_counters[128][128];  // by the low bits of the address, and by history
  FirstLevelCache fetches;       // a tag is a module's area plus the number of a line in that module
  FirstLevelCache data;          // a tag is minus the address of a line
};
static_assert(sizeof(ModelWindow) <= TALLY_RING - TALLY_MODEL);

}  // namespace tally::abi
