// The options that every kind of recording has.
#pragma once

#include <string>
#include <vector>

#include "base/cli/command.h"
#include "profile/model/profile.h"

namespace tally {

struct RecordingSettings {
  std::vector<std::string> command;
  std::string output = "profile.tally";
  std::vector<std::string> label_words;  // KEY=VALUE, as typed
  bool keeps_arguments_flag = false;
  double interval_seconds = 0;  // 0 writes the profile only at the end

  bool trace = false;
  std::string trace_limit_text = "256M";
  u64 trace_min = 0;  // in instructions

  u64 max_depth = 1024;
  u64 max_nodes = 4'000'000;
  u64 max_contexts = 65'536;

  // Arguments often hold passwords, so a profile has only the names of programs unless the user asks.
  bool keeps_arguments() const;
  std::vector<std::string> stored_command() const;

  // These fail on a malformed value.
  std::vector<Label> labels() const;
  u64 trace_limit() const;  // in bytes
};

// The options fill `settings`, all but its command.
std::vector<cli::Option> recording_options(RecordingSettings& settings);

// Fails on a malformed value, so that no run is wasted.
void check_settings(const RecordingSettings& settings);

}  // namespace tally
