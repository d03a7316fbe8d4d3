#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>

#include "base/support/error.h"
#include "base/support/file_lock.h"
#include "profile/format/profile_output.h"
#include "profile/format/words.h"
#include "profile/model/query.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"
#include "tool/load/input_list.h"
#include "views/report/notes.h"

namespace tally {
namespace {

struct Settings {
  std::vector<std::string> paths;
  std::vector<std::string> weighted;
  std::vector<std::string> lists;
  std::string output;
  bool is_dry_run = false;
  ViewOptions view;
  SumOptions options{.warn_of_lost_timelines = true};
};

std::vector<WeightedFile> inputs_of(const Settings& settings) {
  std::vector<WeightedFile> inputs;
  inputs.reserve(settings.paths.size());
  for (const std::string& path : settings.paths) inputs.push_back({path});
  for (const std::string& text : settings.weighted) inputs.push_back(parse_weighted_file(text));
  for (const std::string& list : settings.lists) read_input_list(list, inputs);
  if (inputs.empty()) fail("there is nothing to merge; name profiles or folders, or give a list of them with --list");
  return expand_folders(inputs, settings.output);
}

bool is_running_total(const std::string& output, const std::vector<WeightedFile>& inputs, bool skip_bad) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (output == "-" || fs::is_other(output, error)) return false;
  // With --skip-bad, the first of several merges can start a total that does not exist yet.
  const bool exists = fs::exists(output, error);
  if (!exists && !skip_bad) return false;
  return std::ranges::any_of(inputs, [&](const WeightedFile& input) {
    return exists ? is_same_file(input.path, output)
                  : fs::path(input.path).lexically_normal() == fs::path(output).lexically_normal();
  });
}

// The ways in which a sum can be less than its inputs were.
void warn_of_losses(const Profile& sum) {
  for (const Gap& gap : sum.gaps) {
    const bool has_mixed_stacks = gap.kind == GapKind::old_stacks && gap.count < sum.runs;
    if (gap.kind == GapKind::saturated || gap.kind == GapKind::stacks_folded || has_mixed_stacks)
      warn("{}", describe(sum, gap));
  }
  for (const std::string& note : report::missing_metric_notes(sum)) warn("{}", note);
}

int merge(const Settings& settings) {
  const std::vector<WeightedFile> inputs = inputs_of(settings);
  const auto is_output = [&](const std::string& path) { return is_same_file(path, settings.output); };
  if (std::ranges::any_of(settings.lists, is_output) || std::ranges::any_of(settings.view.since, is_output)) {
    fail("{} is an input of this command, which the output would replace; give -o another name", settings.output);
  }
  ProfileOutput out(settings.output);
  if (settings.is_dry_run) {
    for (const WeightedFile& input : inputs) fmt::print("{},{}\n", input.weight, format::to_quoted_word(input.path));
    return 0;
  }
  std::optional<FileLock> turn;
  if (is_running_total(settings.output, inputs, settings.options.skip_bad)) turn.emplace(settings.output, kProfileMode);
  const Profile sum = load_weighted_view(inputs, settings.view, settings.options).profile;
  out.write(sum);
  warn_of_losses(sum);
  return 0;
}

}  // namespace

cli::Command merge_command() {
  const auto settings = std::make_shared<Settings>();
  cli::Command command{
      .name = "merge",
      .summary = "Sum profiles",
      .description =
          "The result has the same bytes for any order or grouping of the inputs.\n"
          "A folder stands for the files named *.tally in and below it. OUT may be an input too: a running total.",
      .options =
          {{"FILE_OR_DIR", &settings->paths, "Profiles, or folders of them"},
           {.names = "-o,--output",
            .target = &settings->output,
            .help = "The profile to write",
            .value_name = "OUT",
            .required = true},
           {"--weighted", &settings->weighted, "Count a file or folder N times", "N,PATH"},
           {"--list", &settings->lists, "Read inputs from a file (- is stdin): PATH or N,PATH on each line", "FILE"},
           {"--skip-bad", &settings->options.skip_bad, "Leave out an input that cannot be read; the sum says so"},
           {"--dry-run", &settings->is_dry_run, "Only print the files that would be summed, as --list reads them"},
           {"--sum-threads", &settings->options.sum_threads,
            "Keep one tree of stacks for each thread name, not for each thread"}},
      .examples = {{"tally merge runs/ -o all.tally", "Sum every profile below a folder."},
                   {"tally merge rare.tally --weighted 9,common.tally -o mix.tally", "Mix two workloads 1 to 9."},
                   {"find . -name '*.tally' -mtime -1 | tally merge --list - --skip-bad --sum-threads -o day.tally",
                    "Sum a day of a fleet's profiles."}},
      .run = [settings] { return merge(*settings); },
  };
  add_part_options(command.options, settings->view);
  return command;
}

}  // namespace tally
