// Runs a command as rewritten code, with its libraries, threads and children, and gives its profile.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <functional>

#include "native/abi/metrics.h"
#include "native/abi/style.h"
#include "profile/model/profile.h"
#include "profile/recording/settings.h"

namespace tally::record {

struct Options {
  RecordingSettings settings;
  abi::Style style;
  std::vector<std::string> excluded;  // globs for programs and libraries that run as they are
  std::vector<std::string> skipped;   // globs for the command's children that run as they are, with all that they start
  std::vector<std::string> region_globs;
  bool is_paused = false;
  bool measures_time = false;
  bool omits_stacks = false;  // though time is measured
  // All zeros without the cache model.
  abi::CacheGeometry fetch_cache;
  abi::CacheGeometry data_cache;
  abi::CacheGeometry last_cache;
  bool counts_updates_as_writes = false;
  bool is_stand_in = false;
  bool is_repeatable = false;
  bool waits_for_children = false;
  bool skips_tuning = false;
  bool always_tunes = false;
};

struct Recording {
  Profile profile;  // normalized; it has no modules if a signal came before the command had started
  std::chrono::nanoseconds wall_time{};
  rusage usage{};  // of the command and the children that it waited for
  int wait_status = 0;
  std::string failure;  // why the profile, though written, lacks something that was asked for
};

// `keep` gets each profile as soon as it is ready: one for each interval, and the last before the cache is tidied.
// Fails with exit status 126 or 127 if the command cannot be run.
// `dump` gets those that the program asks for with valgrind's client requests.
using ProfileTaker = std::function<void(const Profile&)>;
Recording record(const Options& options, const ProfileTaker& keep = {}, const ProfileTaker& dump = {});

}  // namespace tally::record
