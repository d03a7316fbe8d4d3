// Inputs that can be added, but whose sum would be a wrong number.
#pragma once

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "profile/model/profile.h"
#include "tool/load/load.h"

namespace tally {

class SumChecks {
 public:
  // Safe from several threads. `input` is an index into the files of check().
  void note(size_t input, const Profile& profile);

  // Fails on two snapshots of one run that overlap, and on IR instructions beside machine instructions.
  void check(const std::vector<WeightedFile>& files);

 private:
  static constexpr size_t kNone = ~size_t{0};

  std::mutex mutex_;
  std::vector<std::pair<Run, size_t>> runs_;
  size_t first_with_ir_ = kNone;
  size_t first_with_machine_code_ = kNone;
};

}  // namespace tally
