// Small questions about a normalized profile. Totals saturate.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

u64 instruction_total(const Module& module);
u64 instruction_total(const Profile& profile);
u64 instruction_total(const Thread& thread);

inline bool has_stacks(const Profile& profile) { return !profile.threads.empty(); }

// Instructions of the compiler's IR and of a machine are different units.
bool has_ir(const Profile& profile);
bool has_machine_code(const Profile& profile);

// The rows of all tables: a measure of memory, and of the work of one pass.
size_t row_count(const Profile& profile);

// The function that holds `address`, or null. Every block has one.
const Function* function_at(const Module& module, u64 address);

// The function that starts at `address`, or null.
const Function* function_starting_at(const Module& module, u64 address);

struct BlockExtent {
  u64 last = 0;  // the address of the last instruction
  u64 end = 0;   // the address after it
};

inline BlockExtent extent_of(const Module& module, const Block& block) {
  BlockExtent extent{block.address, block.address};
  for (const u8 length : module.lengths_of(block)) extent = {extent.end, extent.end + length};
  return extent;
}

// The frames that were open at the end, outermost first.
std::vector<Frame> open_frames(const Thread& thread);

bool has_gap(const Profile& profile, GapKind kind);

// The module of instructions that are known only to have run in folded or lost frames; see analysis/select.h.
constexpr std::string_view kFoldedModule = "[folded]";

// Whether a gap of this kind makes the counts of its module inexact, or with kNoModule those of all.
constexpr bool spoils_counts(GapKind kind) {
  return kind <= GapKind::unexplained || kind == GapKind::still_running || kind == GapKind::own_fault;
}

// Whether this gap makes the profile's totals inexact. The vDSO does not: it is the kernel's code, like a system call.
bool spoils_totals(const Profile& profile, const Gap& gap);

// Whether the totals are exact: nothing ran uncounted, nothing was still running, and no count is in doubt.
bool is_exact(const Profile& profile);

// For each module, whether all its counts are exact.
std::vector<bool> exact_modules(const Profile& profile);

// One sentence with no full stop. It holds text from the profile, so escape it for where it goes.
std::string describe(const Profile& profile, const Gap& gap);

}  // namespace tally
