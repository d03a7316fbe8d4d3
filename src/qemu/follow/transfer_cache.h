// The ways into a block that have been followed before, with all that it takes to follow them again.
//
// QEMU calls the plugin at the start of every block, and nearly always control has come along a known edge. The key is
// the CPU's progress word, so one comparison shows both which block ran before and that it ran to its end.
// CPUs read a cache without a lock while another adds to it.
#pragma once

#include <atomic>

#include "qemu/protocol/counters.h"

namespace tally::guest {

struct Function;

// A jump within a function that leaves the stack pointer alone, and so needs only counting.
struct Shortcut {
  u64 progress = 0;  // 0 while the slot is free
  u32 counter = 0;   // an index into Counters::transfers
  u32 instructions = 0;
};

// How a frame is opened.
struct FrameEntry {
  const Function* function = nullptr;
  u32 site = kNoSite;
  bool is_call = false;  // control reaches the function's first instruction
  bool by_pointer = false;
  bool is_resolver = false;  // it binds a symbol lazily, and then jumps to the function that was called
};

struct alignas(64) Transfer {
  enum class Kind : u8 { stay, call, ret, tail_call };

  Shortcut counted;
  i32 stack_change = 0;
  i32 lowest_stack = 0;
  u64 return_address = 0;  // of a call, or where a return goes
  FrameEntry entry;
  Kind kind = Kind::stay;
  bool checks_stack = false;  // the return must restore the stack pointer of its call
  // The node that a call last led to, and in the high half the node that it came from.
  mutable u64 last_nodes = ~u64{0};
};

class TransferCache {
 public:
  const Shortcut* find_shortcut(u64 progress) const {
#pragma GCC unroll 3
    for (const Shortcut& shortcut : shortcuts_) {
      if (key_of(shortcut) == progress) return &shortcut;
    }
    return nullptr;
  }

  const Transfer* find(u64 progress) const {
#pragma GCC unroll 2
    for (const Transfer& transfer : first_transfers_) {
      if (key_of(transfer.counted) == progress) return &transfer;
    }
    const uintptr_t table = table_.load(std::memory_order_acquire);
    const Transfer* slots = slots_of(table);
    for (u64 i = progress >> 32;; i++) {
      const Transfer& slot = slots[i & (size_of(table) - 1)];
      if (key_of(slot.counted) == progress) return &slot;
      if (key_of(slot.counted) == 0) return nullptr;
    }
  }

  void add(const Transfer& transfer);
  // For good: nothing may be added afterwards.
  void clear();

  // What a CPU's progress word becomes as it enters the block. It is here to share the shortcuts' cache line.
  u64 start_progress = 0;

 private:
  static u64 key_of(const Shortcut& slot) { return __atomic_load_n(&slot.progress, __ATOMIC_ACQUIRE); }
  static Transfer* slots_of(uintptr_t table) { return reinterpret_cast<Transfer*>(table & ~(alignof(Transfer) - 1)); }
  static u64 size_of(uintptr_t table) { return u64{1} << table % alignof(Transfer); }
  static void insert(uintptr_t table, const Transfer& transfer);

  static const Transfer kEmptyTable;

  Shortcut shortcuts_[3];
  // The transfers past the first two: an open-addressed table, with the logarithm of its size in the low bits so that
  // one load gives both.
  std::atomic<uintptr_t> table_ = reinterpret_cast<uintptr_t>(&kEmptyTable);
  Transfer first_transfers_[2];
};

}  // namespace tally::guest
