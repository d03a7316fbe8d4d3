#include <memory>

#include "base/support/error.h"
#include "binary/symbols/binary.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"
#include "views/diff/render.h"

namespace tally {
namespace {

struct Settings {
  std::string before;
  std::string after;
  std::string output = "-";
  std::vector<std::string> fail_above;  // a list, to tell an empty value from none
  bool allow_inexact = false;
  ViewOptions view;
  diff::Request request;
  diff::Presentation presentation;
  symbols::SearchOptions search;
};

int run_diff(Settings& settings) {
  diff::Presentation& presentation = settings.presentation;
  for (const std::string& percent : settings.fail_above) presentation.gate.emplace(percent);
  if (settings.allow_inexact && !presentation.gate) fail("--allow-inexact is for a gate; add --fail-above PERCENT");
  symbols::check_search_options(settings.search);
  OutputFile out(checked_output(settings.output));
  std::vector<LoadedView> sides = load_views({settings.before, settings.after}, settings.view, {.sum_threads = true});
  search_in_inputs(settings.search, {settings.before, settings.after});
  std::vector<std::string> globs = settings.request.focus;
  globs.insert(globs.end(), settings.request.each.begin(), settings.request.each.end());
  for (LoadedView& side : sides) symbols::name_functions(side.profile, settings.search, globs);
  settings.request.metric = settings.view.metric;
  settings.request.part = settings.view.describe_part();
  const diff::Comparison comparison = diff::compare({sides[0].file, std::move(sides[0].profile)},
                                                    {sides[1].file, std::move(sides[1].profile)}, settings.request);
  if (presentation.gate) presentation.outcome = diff::judge(comparison, *presentation.gate, settings.allow_inexact);
  diff::write_comparison(comparison, presentation, out);
  out.commit();
  if (presentation.outcome.verdict == diff::Verdict::none) {
    fail("no verdict: {}; --allow-inexact judges the figures as they stand", presentation.outcome.reason);
  }
  return presentation.outcome.verdict == diff::Verdict::passed ? 0 : 1;
}

}  // namespace

cli::Command diff_command() {
  const auto settings = std::make_shared<Settings>();
  cli::Command command{
      .name = "diff",
      .summary = "Compare two runs or two builds",
      .description =
          "Functions are paired by name, without suffixes such as .isra.0 and without Rust's hashes.\n"
          "The exit status is 1 if the total grew by more than --fail-above allows. It is 2 after an error, and when\n"
          "what ran uncounted could change the verdict, or the two sides ended differently or hold different numbers "
          "of runs.",
      .options = {{.names = "OLD",
                   .target = &settings->before,
                   .help = "The baseline: a profile, or a folder of them",
                   .required = true},
                  {.names = "NEW", .target = &settings->after, .help = "What to compare with it", .required = true},
                  {"--fail-above", &settings->fail_above, "Exit 1 if the total of the metric grew by more than this",
                   "PERCENT"},
                  {"--focus", &settings->request.focus,
                   "Compare only what ran under the functions that match; needs stacks", "GLOB"},
                  {"--each", &settings->request.each,
                   "Judge each matching function's inclusive count, not the total; needs stacks", "GLOB"},
                  {"--each-region", &settings->request.each_region, "Judge each region, not the total"},
                  {"--allow-inexact", &settings->allow_inexact,
                   "Give a verdict even on figures that may be incomplete"},
                  {"--format",
                   &settings->presentation.format,
                   "text (the default), json or markdown",
                   "FORMAT",
                   {"text", "json", "markdown"}},
                  {"--top", &settings->presentation.top,
                   "Show only the N biggest changes; 0 shows all (default: all for json, else 30)", "N"},
                  {"-o,--output", &settings->output, "Write here rather than to stdout", "OUT"}},
      .examples = {{"tally diff old.tally new.tally", "What got slower or faster."},
                   {"tally diff base.tally pr.tally --each 'bench_*' --fail-above 0.5 --format markdown",
                    "Gate each benchmark of a pull request, and write its comment."}},
      .run = [settings] { return run_diff(*settings); },
  };
  add_view_options(command.options, settings->view);
  add_search_options(command.options, settings->search);
  return command;
}

}  // namespace tally
