#include <memory>

#include "binary/symbols/binary.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"
#include "tool/load/load.h"
#include "views/diff/render.h"

namespace tally {
namespace {

struct Settings {
  std::string before;
  std::string after;
  std::string output = "-";
  std::vector<std::string> fail_above;  // a list, to tell an empty value from none
  std::vector<std::string> focus;
  diff::Presentation presentation;
  symbols::SearchOptions search;
};

int run_diff(Settings& settings) {
  diff::Presentation& presentation = settings.presentation;
  for (const std::string& percent : settings.fail_above) presentation.gate.emplace(percent);
  symbols::check_search_options(settings.search);
  OutputFile out(checked_output(settings.output));
  const auto load = [&](const std::string& file) {
    diff::NamedProfile input{file, load_profiles({file}, {.sum_threads = true})};
    symbols::name_functions(input.profile, settings.search, settings.focus);
    return input;
  };
  diff::NamedProfile before = load(settings.before);
  const diff::Comparison comparison = diff::compare(std::move(before), load(settings.after), settings.focus);
  diff::write_comparison(comparison, presentation, out);
  out.commit();
  return diff::passes(comparison, presentation.gate) ? 0 : 1;
}

}  // namespace

cli::Command diff_command() {
  const auto settings = std::make_shared<Settings>();
  cli::Command command{
      .name = "diff",
      .summary = "Compare two runs or two builds",
      .description =
          "Functions are paired by name, without suffixes such as .isra.0 and without Rust's hashes.\n"
          "The exit status is 1 if the total grew by more than --fail-above allows, and 2 after an error.",
      .options = {{.names = "OLD",
                   .target = &settings->before,
                   .help = "The baseline: a profile, or a folder of them",
                   .required = true},
                  {.names = "NEW", .target = &settings->after, .help = "What to compare with it", .required = true},
                  {"--fail-above", &settings->fail_above, "Exit 1 if total instructions grew by more than this",
                   "PERCENT"},
                  {"--focus", &settings->focus, "Compare only what ran under the functions that match; needs stacks",
                   "GLOB"},
                  {"--format",
                   &settings->presentation.format,
                   "text (the default), json or markdown",
                   "FORMAT",
                   {"text", "json", "markdown"}},
                  {"--top", &settings->presentation.top,
                   "Show only the N biggest changes; 0 shows all (default: all for json, else 30)", "N"},
                  {"-o,--output", &settings->output, "Write here rather than to stdout", "OUT"}},
      .examples = {{"tally diff old.tally new.tally", "What got slower or faster."},
                   {"tally diff base.tally pr.tally --focus 'bench_*' --fail-above 0.5 --format markdown",
                    "Gate a pull request, and write its comment."}},
      .run = [settings] { return run_diff(*settings); },
  };
  add_search_options(command.options, settings->search);
  return command;
}

}  // namespace tally
