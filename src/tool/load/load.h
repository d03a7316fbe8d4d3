// From the names of files to one normalized profile.
#pragma once

#include <string>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

constexpr const char* kDefaultProfile = "profile.tally";

// An empty path means ./profile.tally, and "-" means stdin.
Profile load_profile(const std::string& path);

struct WeightedFile {
  std::string path;
  u64 weight = 1;  // as if the file were named this many times
};

struct SumOptions {
  bool skip_bad = false;     // warn of a file that cannot be read, rather than fail
  bool sum_threads = false;  // see forget_thread_ids()
  bool warn_of_lost_timelines = false;
  std::string output;  // where the sum will go, which must not be found in a folder of inputs
};

// Reads the files on all cores. A folder stands for the files named *.tally below it.
Profile sum_profiles(const std::vector<WeightedFile>& inputs, const SumOptions& options);

// The same with weights of 1. No paths at all mean ./profile.tally.
Profile load_profiles(const std::vector<std::string>& paths, const SumOptions& options = {});

}  // namespace tally
