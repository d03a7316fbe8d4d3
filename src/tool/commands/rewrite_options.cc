#include "tool/commands/rewrite_options.h"

#include "base/support/error.h"

namespace tally {

void StyleOptions::add_stacks_to(std::vector<cli::Option>& options) {
  options.push_back({"--stacks", &style_.has_stacks, "Keep every call stack, with the instructions run in it"});
}

void StyleOptions::add_to(std::vector<cli::Option>& options) {
  options.push_back({"--returns",
                     &returns_,
                     "Which return addresses calls push: `copy`, `original` (slower; for code that looks them up in "
                     "tables of its own) or `auto` (the default; `original` for Go, OCaml, sanitizers and libunwind)",
                     "KIND",
                     {"auto", "copy", "original"}});
  options.push_back(
      {"--no-fast-paths", &style_.is_plain, "Count every edge and look up every target, as a check on the usual code"});
}

abi::Style StyleOptions::style() const {
  abi::Style style = style_;
  if (returns_ != "auto") style.returns = returns_ == "copy" ? abi::Returns::copied : abi::Returns::original;
  return style;
}

void add_native_options(record::Options& recording, std::vector<cli::Option>& options) {
  options.push_back(
      {"--exclude", &recording.excluded, "Run matching programs and libraries as they are; may be repeated", "GLOB"});
  options.push_back({"--repeatable", &recording.is_repeatable,
                     "Fix addresses and random bytes, so that a deterministic program repeats exactly. Its keys become "
                     "predictable: for benchmarks, never for a service"});
  options.push_back({"--wait-for-children", &recording.waits_for_children,
                     "Go on until the processes that outlive the command have ended too"});
  options.push_back(
      {"--tune", &recording.always_tunes, "Tune the modules for runs like this one, however short it is"});
  options.push_back({"--no-tuning", &recording.skips_tuning,
                     "Do not rewrite hot modules again after the run to make later runs faster"});
}

void refuse_native_options(const record::Options& recording) {
  const std::pair<const char*, bool> given[] = {{"--exclude", !recording.excluded.empty()},
                                                {"--repeatable", recording.is_repeatable},
                                                {"--wait-for-children", recording.waits_for_children},
                                                {"--tune", recording.always_tunes},
                                                {"--no-tuning", recording.skips_tuning},
                                                {"--no-fast-paths", recording.style.is_plain},
                                                {"--returns", recording.style.returns != abi::Returns::automatic}};
  for (const auto& [name, is_given] : given) {
    if (is_given) fail("{} is for native programs, and cannot go with --guest", name);
  }
}

}  // namespace tally
