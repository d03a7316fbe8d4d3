#include "tool/commands/rewrite_options.h"

#include "base/support/error.h"

namespace tally {

void StyleOptions::add_stacks_to(std::vector<cli::Option>& options) {
  options.push_back({"--stacks", &style_.has_stacks, "Keep every call stack, with the instructions run in it"});
}

void StyleOptions::add_to(std::vector<cli::Option>& options) {
  options.push_back(
      {"--returns",
       &returns_,
       "Which return addresses calls push: `copy`, `original` (slower; for code that looks them up in "
       "tables of its own) or `auto` (the default; `original` for Go, OCaml, GraalVM, sanitizers and libunwind)",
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

void NativeOptions::add_to(std::vector<cli::Option>& options, bool with_stacks) {
  record::Options& recording = options_;
  if (with_stacks) style_.add_stacks_to(options);
  options.push_back({"--time", &recording.measures_time, "Measure CPU time, waits and system calls; implies --stacks"});
  options.push_back({"--no-stacks", &recording.omits_stacks, "With --time: keep no stacks, which is faster and truer"});
  options.push_back({"--heap", &tracks_heap_, "Count allocations, the heap's peak and leaks; implies --stacks"});
  options.push_back({"--simulate", &simulates_, "Model the caches and the branch predictors"});
  options.push_back({"--I1", &shapes_.fetch, "The modelled instruction cache (default: 32768,8,64)", "SIZE,WAYS,LINE"});
  options.push_back({"--D1", &shapes_.data, "The modelled data cache (default: 32768,8,64)", "SIZE,WAYS,LINE"});
  options.push_back(
      {"--LL", &shapes_.last, "The modelled last-level cache (default: 8388608,16,64)", "SIZE,WAYS,LINE"});
  if (with_stacks) {
    options.push_back({"--region", &recording.region_globs,
                       "Make each outermost call of a matching function a region; implies --stacks; may be repeated",
                       "GLOB"});
  }
  options.push_back(
      {"--paused", &recording.is_paused, "Count nothing until tally_start() or `tally control PID start`"});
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
  style_.add_to(options);
}

record::Options NativeOptions::options() const {
  record::Options options = options_;
  options.style = style_.style();
  options.style.tracks_heap = tracks_heap_;
  check_settings(options.settings);
  if (options.omits_stacks && !options.measures_time) fail("--no-stacks goes only with --time");
  if (options.omits_stacks && (options.style.has_stacks || tracks_heap_ || options.settings.trace)) {
    fail("--no-stacks cannot go with --stacks, --heap or --trace");
  }
  if (options.is_paused && options.settings.trace) fail("--paused cannot go with --trace, whose timeline is one piece");
  if (simulates_) record::use_cache_model(shapes_, options);
  if (!simulates_ && !(shapes_.fetch + shapes_.data + shapes_.last).empty())
    fail("--I1, --D1 and --LL go only with --simulate");
  return options;
}

void NativeOptions::refuse() const {
  const record::Options recording = options();
  const std::pair<const char*, bool> given[] = {{"--time", recording.measures_time},
                                                {"--heap", tracks_heap_},
                                                {"--simulate", simulates_},
                                                {"--region", !recording.region_globs.empty()},
                                                {"--paused", recording.is_paused},
                                                {"--exclude", !recording.excluded.empty()},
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
