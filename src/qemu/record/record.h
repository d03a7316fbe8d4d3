// Records a guest: runs QEMU with tally's plugin, and makes profiles from what the plugin counts.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/cli/command.h"
#include "profile/recording/settings.h"

namespace tally::guest {

struct Settings {
  std::vector<std::string> files;  // FILE or FILE@ADDRESS; none means that the command is no guest
  double time_limit = 0;           // in seconds; 0 for none
  u64 instruction_limit = 0;
  std::string from;  // functions; empty for none
  std::string until;
  u64 instruction_rate = 0;  // per second
};

std::vector<cli::Option> options(Settings& settings);

// Fails if an option that needs --guest is given without it.
void check_settings(const Settings& settings);

struct Recording {
  Profile profile;      // empty if a signal came before QEMU had run any guest code
  int wait_status = 0;  // QEMU's, or 0 if a limit has ended the run
};

// Passes the profile to `keep`, and under --interval the earlier ones too.
Recording record(const RecordingSettings& recording, const Settings& settings,
                 const std::function<void(const Profile&)>& keep);

}  // namespace tally::guest
