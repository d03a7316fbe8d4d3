// Runs a command as rewritten code, with its libraries, threads and children, and gives its profile.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <functional>

#include "native/abi/style.h"
#include "profile/model/profile.h"
#include "profile/recording/settings.h"

namespace tally::record {

struct Options {
  RecordingSettings settings;
  abi::Style style;
  std::vector<std::string> excluded;  // globs for programs and libraries that run as they are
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
};

// `keep` gets each profile as soon as it is ready: one for each interval, and the last before the cache is tidied.
// Fails with exit status 126 or 127 if the command cannot be run.
Recording record(const Options& options, const std::function<void(const Profile&)>& keep = {});

}  // namespace tally::record
