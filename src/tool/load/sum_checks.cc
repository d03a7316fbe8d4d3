#include "tool/load/sum_checks.h"

#include <algorithm>

#include "base/support/error.h"
#include "profile/model/query.h"
#include "profile/model/recordings.h"

namespace tally {

void SumChecks::note(size_t input, const Profile& profile) {
  const std::scoped_lock lock(mutex_);
  for (const Run& run : profile.recordings) runs_.emplace_back(run, input);
  if (has_ir(profile)) first_with_ir_ = std::min(first_with_ir_, input);
  if (has_machine_code(profile)) first_with_machine_code_ = std::min(first_with_machine_code_, input);
}

void SumChecks::check(const std::vector<WeightedFile>& files) {
  if (files.size() > 1 && first_with_ir_ != kNone && first_with_machine_code_ != kNone) {
    fail(
        "{} counts the compiler's IR and {} counts machine instructions, which make no total together; keep them apart",
        files[first_with_ir_].path, files[first_with_machine_code_].path);
  }
  // In this order, if any two snapshots of a run overlap, then two neighbours do.
  std::ranges::sort(runs_);
  const auto pair = std::ranges::adjacent_find(runs_, overlap, &std::pair<Run, size_t>::first);
  if (pair == runs_.end()) return;
  fail(
      "{0} and {1} hold snapshots of one run, and the later includes the earlier; leave out {0}, or subtract it with "
      "--since",
      files[pair[0].second].path, files[pair[1].second].path);
}

}  // namespace tally
