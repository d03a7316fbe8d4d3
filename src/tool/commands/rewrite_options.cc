#include "tool/commands/rewrite_options.h"

namespace tally {

void StyleOptions::add_stacks_to(std::vector<cli::Option>& options) {
  options.push_back({"--stacks", &style_.has_stacks, "Keep every call stack, with the instructions run in it"});
}

void StyleOptions::add_to(std::vector<cli::Option>& options) {
  options.push_back({"--returns",
                     &returns_,
                     "Which return addresses calls push: `copy`, `original` (slower; for code that looks them up in "
                     "tables of its own) or `auto` (the default; `original` for Go and OCaml)",
                     "KIND",
                     {"auto", "copy", "original"}});
  options.push_back(
      {"--no-fast-paths", &style_.is_plain, "Count every edge and look up every target, as a check on the usual code"});
}

rewrite::Style StyleOptions::style() const {
  rewrite::Style style = style_;
  if (returns_ != "auto") style.returns = returns_ == "copy" ? rewrite::Returns::copied : rewrite::Returns::original;
  return style;
}

void add_native_options(record::Options& recording, std::vector<cli::Option>& options) {
  options.push_back(
      {"--exclude", &recording.excluded, "Run matching programs and libraries as they are; may be repeated", "GLOB"});
  options.push_back({"--repeatable", &recording.is_repeatable,
                     "Turn off address randomisation, so that a deterministic program repeats exactly"});
  options.push_back({"--wait-for-children", &recording.waits_for_children,
                     "Go on until the processes that outlive the command have ended too"});
  options.push_back(
      {"--tune", &recording.always_tunes, "Tune the modules for runs like this one, however short it is"});
  options.push_back({"--no-tuning", &recording.skips_tuning,
                     "Do not rewrite hot modules again after the run to make later runs faster"});
}

}  // namespace tally
