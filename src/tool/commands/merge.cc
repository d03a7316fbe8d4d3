#include <memory>

#include "base/support/error.h"
#include "profile/format/binary.h"
#include "profile/model/query.h"
#include "tool/commands/commands.h"
#include "tool/load/input_list.h"

namespace tally {
namespace {

struct Settings {
  std::vector<std::string> paths;
  std::vector<std::string> weighted;
  std::vector<std::string> lists;
  SumOptions options{.warn_of_lost_timelines = true};
};

std::vector<WeightedFile> inputs_of(const Settings& settings) {
  std::vector<WeightedFile> inputs;
  inputs.reserve(settings.paths.size());
  for (const std::string& path : settings.paths) inputs.push_back({path});
  for (const std::string& text : settings.weighted) inputs.push_back(parse_weighted_file(text));
  for (const std::string& list : settings.lists) read_input_list(list, inputs);
  if (inputs.empty()) fail("there is nothing to merge; name profiles or folders, or give a list of them with --list");
  return inputs;
}

int merge(const Settings& settings) {
  const std::vector<WeightedFile> inputs = inputs_of(settings);
  OutputFile out(settings.options.output);
  const Profile sum = sum_profiles(inputs, settings.options);
  write_profile(sum, out);
  out.commit();
  for (const Gap& gap : sum.gaps) {
    if (gap.kind == GapKind::saturated || gap.kind == GapKind::stacks_folded) warn("{}", describe(sum, gap));
  }
  return 0;
}

}  // namespace

cli::Command merge_command() {
  const auto settings = std::make_shared<Settings>();
  return {
      .name = "merge",
      .summary = "Sum profiles",
      .description =
          "The result has the same bytes for any order or grouping of the inputs.\n"
          "A folder stands for the files named *.tally in and below it.",
      .options = {{"FILE_OR_DIR", &settings->paths, "Profiles, or folders of them"},
                  {.names = "-o,--output",
                   .target = &settings->options.output,
                   .help = "The profile to write",
                   .value_name = "OUT",
                   .required = true},
                  {"--weighted", &settings->weighted, "Count a file or folder N times", "N,PATH"},
                  {"--list", &settings->lists, "Read inputs from a file (- is stdin): PATH or N,PATH on each line",
                   "FILE"},
                  {"--skip-bad", &settings->options.skip_bad, "Warn of an input that cannot be read, and go on"},
                  {"--sum-threads", &settings->options.sum_threads,
                   "Keep one tree of stacks for each thread name, not for each thread"}},
      .examples = {{"tally merge runs/ -o all.tally", "Sum every profile below a folder."},
                   {"tally merge rare.tally --weighted 9,common.tally -o mix.tally", "Mix two workloads 1 to 9."},
                   {"find . -name '*.tally' -mtime -1 | tally merge --list - --skip-bad --sum-threads -o day.tally",
                    "Sum a day of a fleet's profiles."}},
      .run = [settings] { return merge(*settings); },
  };
}

}  // namespace tally
