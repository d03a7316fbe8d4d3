#include "tool/optimize/comparison.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>

#include "base/support/error.h"
#include "base/support/text.h"
#include "profile/model/query.h"

namespace tally::optimize {
namespace {

constexpr double kLeastTimeGain = 0.02;
constexpr double kShortestTimedRun = 0.02;  // in seconds; a shorter run mostly measures the start of a process

std::string change_text(double value, double original) {
  return fmt::format(" ({:+.1f}%)", 100 * (value / original - 1));
}

}  // namespace

void Measurements::compare(const Outcome& outcome, const Outcome& reference) {
  if (outcome.wait_status != reference.wait_status) other_wait_status_ = outcome.wait_status;
  llvm::StringRef rest = outcome.output;
  llvm::StringRef expected_rest = reference.output;
  for (size_t number = 1; !rest.empty() || !expected_rest.empty(); ++number) {
    const auto take_line = [](llvm::StringRef& text) {
      const llvm::StringRef line = text.take_front(std::min(text.find('\n'), text.size() - 1) + 1);
      text = text.drop_front(line.size());
      return line;
    };
    if (take_line(rest) != take_line(expected_rest)) changed_lines_.insert(number);
  }
}

void Measurements::add_run(const Outcome& outcome, const Outcome& reference) {
  compare(outcome, reference);
  cpu_seconds_.push_back(outcome.cpu_seconds);
}

void Measurements::add_recorded_run(const RecordedOutcome& recorded, const Outcome& reference) {
  compare(recorded.outcome, reference);
  // A file that ran uncounted would look like a gain. Code of no file, such as the vDSO, is the same in every build.
  const Profile& profile = recorded.profile;
  const bool lacks_a_file = std::ranges::any_of(profile.gaps, [&](const Gap& gap) {
    const bool is_uncounted = gap.kind == GapKind::uncounted_code || gap.kind == GapKind::own_fault;
    return is_uncounted && gap.module != kNoModule && profile.modules[gap.module].blocks.empty() &&
           profile.modules[gap.module].path.starts_with('/');
  });
  instructions_ = lacks_a_file ? 0 : instruction_total(profile);
}

std::optional<std::string> Measurements::difference_from(const Measurements& original, bool compares_output) const {
  if (other_wait_status_) return ending_text(*other_wait_status_);
  for (const size_t line : changed_lines_) {
    if (compares_output && !original.changed_lines_.contains(line)) {
      return fmt::format("printed something else in line {}", line);
    }
  }
  return std::nullopt;
}

// By chance, all five runs of one build beat all five of an equal build once in 252 times.
bool Measurements::takes_clearly_less_time_than(const Measurements& other) const {
  const auto [least, greatest] = std::ranges::minmax(cpu_seconds_);
  const double others = std::ranges::min(other.cpu_seconds_);
  return others > kShortestTimedRun && greatest < others && least < others * (1 - kLeastTimeGain);
}

bool Measurements::is_faster_than(const Measurements& other, double least_instruction_gain) const {
  if (takes_clearly_less_time_than(other)) return true;
  return !other.takes_clearly_less_time_than(*this) && instructions_ != 0 &&
         static_cast<double>(instructions_) < static_cast<double>(other.instructions_) * (1 - least_instruction_gain);
}

std::string Measurements::summary(const Measurements& original) const {
  const bool is_original = this == &original;
  std::string text =
      instructions_ == 0 ? "an unknown number of instructions" : with_separators(instructions_) + " instructions";
  if (!is_original && instructions_ != 0 && original.instructions_ != 0) {
    text += change_text(static_cast<double>(instructions_), static_cast<double>(original.instructions_));
  }
  const double least = std::ranges::min(cpu_seconds_);
  const double originals = std::ranges::min(original.cpu_seconds_);
  text += fmt::format(", {:.3f} s of CPU time", least);
  return is_original || originals < kShortestTimedRun ? text : text + change_text(least, originals);
}

}  // namespace tally::optimize
