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

// Replaces each folder with the files named *.tally below it. Fails if `output` is one of those.
std::vector<WeightedFile> expand_folders(const std::vector<WeightedFile>& inputs, const std::string& output);

struct SumOptions {
  bool skip_bad = false;     // warn of a file that cannot be read, and leave a gap, rather than fail
  bool sum_threads = false;  // see forget_thread_ids()
  bool warn_of_lost_timelines = false;
};

// Reads the files on all cores. Fails on inputs whose sum would mean nothing; see sum_checks.h.
Profile sum_profiles(const std::vector<WeightedFile>& files, const SumOptions& options);

// The same for files and folders, with weights of 1. No paths at all mean ./profile.tally.
Profile load_profiles(const std::vector<std::string>& paths, const SumOptions& options = {});

}  // namespace tally
