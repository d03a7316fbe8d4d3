#include "profile/recording/settings.h"

#include <cstdlib>

#include "base/support/error.h"
#include "base/support/text.h"

namespace tally {

bool RecordingSettings::keeps_arguments() const {
  const char* setting = std::getenv("TALLY_KEEP_ARGUMENTS");
  return keeps_arguments_flag || (setting != nullptr && std::string_view(setting) == "1");
}

std::vector<std::string> RecordingSettings::stored_command() const {
  return keeps_arguments() ? command : std::vector{command.front()};
}

std::vector<Label> RecordingSettings::labels() const {
  std::vector<Label> result;
  for (const std::string& word : label_words) {
    const size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos) fail("--label takes KEY=VALUE, not '{}'", word);
    result.push_back({word.substr(0, equals), word.substr(equals + 1)});
  }
  return result;
}

u64 RecordingSettings::trace_limit() const {
  const u64 bytes = parse_size(trace_limit_text);
  if (bytes == 0) fail("--trace-limit takes a positive size, not '{}'", trace_limit_text);
  return bytes;
}

std::vector<cli::Option> recording_options(RecordingSettings& settings) {
  return {
      {"-o,--output", &settings.output, "Where to write the profile (default: profile.tally)", "FILE"},
      {"--label", &settings.label_words, "Attach a label to the profile; may be repeated", "KEY=VALUE"},
      {"--keep-arguments", &settings.keeps_arguments_flag,
       "Store command lines, which may hold passwords; TALLY_KEEP_ARGUMENTS=1 does the same"},
      {.names = "--interval",
       .target = &settings.interval_seconds,
       .help = "Also write the profile this often while the command runs",
       .value_name = "SECONDS",
       .positive = true},
      {"--trace", &settings.trace, "Keep a timeline of calls and switches, for `export --format perfetto`"},
      {"--trace-limit", &settings.trace_limit_text, "End the timeline at this compressed size (default: 256M)", "SIZE"},
      {"--trace-min", &settings.trace_min, "Leave calls shorter than this out of the timeline", "INSTRUCTIONS"},
      {.names = "--max-depth",
       .target = &settings.max_depth,
       .help = "Fold the middle of stacks deeper than this (default: 1024)",
       .value_name = "N",
       .positive = true},
      {.names = "--max-nodes",
       .target = &settings.max_nodes,
       .help = "Fold new call paths once there are this many (default: 4000000)",
       .value_name = "N",
       .positive = true},
      {.names = "--max-contexts",
       .target = &settings.max_contexts,
       .help = "Most fibers, tasks or nested handlers with stacks of their own (default: 65536)",
       .value_name = "N",
       .positive = true},
  };
}

void check_settings(const RecordingSettings& settings) {
  settings.labels();
  settings.trace_limit();
}

}  // namespace tally
