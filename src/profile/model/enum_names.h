// The model's enumerations as words, in the order of their values. Files and reports hold them, so they never change.
#pragma once

#include <array>
#include <string_view>

#include "profile/model/profile.h"
#include "profile/model/timeline.h"

namespace tally {

template <typename... Words>
constexpr auto word_list(Words... words) {
  return std::array{std::string_view(words)...};
}

constexpr auto words_of(Architecture) {
  return word_list("unknown", "x86_64", "thumb", "aarch64", "riscv32", "riscv64", "llvm_ir", "arm");
}
constexpr auto words_of(EdgeKind) { return word_list("jump", "call", "fall"); }
constexpr auto words_of(ThreadKind) { return word_list("thread", "fiber", "task", "interrupt"); }
constexpr auto words_of(EventKind) { return word_list("enter", "leave", "suspend", "resume"); }
constexpr auto words_of(GapKind) {
  return word_list("uncounted_code", "missing_entries", "cut_off", "saturated", "unexplained", "uncounted_process",
                   "still_running", "stacks_folded", "trace_cut", "stacks_lost", "old_stacks", "missing_input",
                   "own_fault", "functions_only", "uncounted_outside");
}
constexpr auto words_of(MetricKind) { return word_list("exact", "sampled", "modelled"); }

template <typename Enum>
constexpr std::string_view word_for(Enum value) {
  return words_of(value)[static_cast<size_t>(value)];
}

}  // namespace tally
