// Counts the blocks of one CPU, or of one thread in user mode.
//
// QEMU calls the plugin at the start of each block. Only then is it known how far the block before has got and where
// it went, so that is the block which is counted. Nearly always the same transfer has been seen before, and is repeated
// from the block's cache. Otherwise this class finds out what has happened, and passes it to the follower of calls or
// to that of traps.
#pragma once

#include <memory>
#include <optional>

#include "qemu/follow/stopwatches.h"
#include "qemu/follow/traps.h"

namespace tally::guest {

class Cpu {
 public:
  Cpu(Guest& guest, u32 number, std::unique_ptr<Registers> registers, u64 guest_base);

  CpuRow& row() { return core_.row; }
  Registers& registers() { return *registers_; }

  // At the start of a block these are tried in turn, until one returns true. `progress` is the CPU's progress word.
  [[gnu::always_inline]] bool take_shortcut(u64& progress, const Block& next);
  template <Transfer::Kind kKind, bool kSearches>
  [[gnu::always_inline]] bool repeat(u64& progress, const Block& next, const Transfer& transfer);
  bool repeat_slowly(u64& progress, const Block& next);
  void enter(u64& progress, Block& next);

  // QEMU 10.2 and later tell of a trap before its handler starts.
  void note_trap(bool is_interrupt, u64 address);
  void note_wait();
  void note_save_on_task_stack(u64 address);
  void note_signal_return() { core_.model->note_signal_return(); }
  void note_end() { stopwatches_.wake(); }
  void continue_in_child(u64 progress);

 private:
  struct ReportedTrap {
    bool is_interrupt;
    u64 address;
  };

  void count_cached(u64& progress, const Shortcut& counted, u64 clock, const Block& next) {
    core_.counts[counted.counter]++;
    core_.row.clock = clock;
    core_.row.progress = progress = next.entrances.start_progress;
  }

  Block& block_with(u64 progress) const;
  void leave_block(u64 progress, Block& next);
  Block& reached_part(Block& whole, u64 progress, const Location& to);
  bool count(Block& block);
  bool pass_limit(Block& block);
  bool pass_marker(Location& location);
  void apply_system_effect(const Block& block);
  void note_handler_start(const Trap& trap, const Location& vector);

  std::unique_ptr<Registers> registers_;
  Core core_;
  CallFollower calls_;
  TrapFollower traps_;
  Stopwatches stopwatches_;
  const Location* reset_ = nullptr;
  std::optional<ReportedTrap> reported_;
};

inline bool Cpu::take_shortcut(u64& progress, const Block& next) {
  const Shortcut* shortcut = next.entrances.find_shortcut(progress);
  if (shortcut == nullptr) return false;
  const u64 clock = core_.row.clock + shortcut->instructions;
  if (clock >= core_.row.check_at.load(std::memory_order_relaxed)) [[unlikely]]
    return false;
  count_cached(progress, *shortcut, clock, next);
  return true;
}

template <Transfer::Kind kKind, bool kSearches>
inline bool Cpu::repeat(u64& progress, const Block& next, const Transfer& transfer) {
  CpuRow& row = core_.row;
  const u64 clock = row.clock + transfer.counted.instructions;
  if (clock >= row.check_at.load(std::memory_order_relaxed)) [[unlikely]]
    return false;
  if (core_.sp + transfer.lowest_stack < core_.stack_floor) [[unlikely]]
    return false;
  const u64 sp = core_.sp + transfer.stack_change;
  if constexpr (kKind != Transfer::Kind::stay) {
    CallStack& frames = core_.frames();
    if (!frames.try_repeat<kKind, kSearches>(transfer, sp)) [[unlikely]]
      return false;
    core_.nodes[row.node].self += clock - std::exchange(row.attributed_until, clock);
    row.node = frames.top().node;
  }
  core_.sp = sp;
  count_cached(progress, transfer.counted, clock, next);
  return true;
}

}  // namespace tally::guest
