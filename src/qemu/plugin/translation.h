// Reads a block that QEMU is translating, and has QEMU count its progress.
#pragma once

#include <vector>

#include "qemu/plugin/plugin.h"

namespace tally::guest {

// An instruction whose instruction set may not be known yet.
struct RawInstruction {
  u64 address;
  u32 bits;
  size_t size;
};

std::vector<RawInstruction> read_instructions(const qemu::Translation* translation);
// Fails if the instructions are not of this set.
Translation translation_in(InstructionSet set, const std::vector<RawInstruction>& instructions);

// Additions that QEMU does inline are much cheaper than callbacks. Before QEMU 9.0 they go to one word for all CPUs,
// which is Status::shared_progress. From then on each CPU has its own.
class InlineProgress {
 public:
  InlineProgress();

  bool is_shared() const { return scoreboard_ == nullptr; }
  u64* word_of(unsigned cpu) const;
  void add_before(qemu::InstructionHandle* instruction) const;
  void add_after_accesses(qemu::InstructionHandle* instruction) const;

 private:
  qemu::Scoreboard* scoreboard_ = nullptr;
};

}  // namespace tally::guest
