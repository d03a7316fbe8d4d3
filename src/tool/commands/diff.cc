#include <memory>

#include "base/support/error.h"
#include "tool/commands/commands.h"
#include "tool/commands/load_comparison.h"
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
  std::string rows = "function";
};

int run_diff(Settings& settings) {
  diff::Presentation& presentation = settings.presentation;
  for (const std::string& percent : settings.fail_above) presentation.gate.emplace(percent);
  if (settings.allow_inexact && !presentation.gate) fail("--allow-inexact is for a gate; add --fail-above PERCENT");
  diff::Request& request = settings.request;
  if (presentation.format == "markdown") request.lines = diff::Lines::if_possible;
  if (settings.rows == "line") request.lines = diff::Lines::required;
  symbols::check_search_options(request.search);
  OutputFile out(checked_output(settings.output));
  const diff::Comparison comparison = load_comparison(settings.before, settings.after, settings.view, request);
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
          "Functions are paired by name, and a renamed one by its code. Lines are paired by their text, across edits.\n"
          "The exit status is 1 if the total grew by more than --fail-above allows. It is 2 after an error, and when\n"
          "what ran uncounted could change the verdict, or the two sides ended differently or hold different numbers "
          "of runs.",
      .options =
          {{.names = "OLD",
            .target = &settings->before,
            .help = "The baseline: a profile, or a folder of them",
            .required = true},
           {.names = "NEW", .target = &settings->after, .help = "What to compare with it", .required = true},
           {"--fail-above", &settings->fail_above, "Exit 1 if the total of the metric grew by more than this",
            "PERCENT"},
           {"--by", &settings->rows, "What a row is: function (the default) or line", "VIEW", {"function", "line"}},
           inlines_option(settings->request.inlines),
           {"--focus", &settings->request.focus, "Compare only what ran under the functions that match; needs stacks",
            "GLOB"},
           {"--each", &settings->request.each,
            "Judge each matching function's inclusive count, not the total; needs stacks", "GLOB"},
           {"--each-region", &settings->request.each_region, "Judge each region, not the total"},
           {"--allow-inexact", &settings->allow_inexact, "Give a verdict even on figures that may be incomplete"},
           {"--format",
            &settings->presentation.format,
            "text (the default), json or markdown",
            "FORMAT",
            {"text", "json", "markdown"}},
           {"--top", &settings->presentation.top,
            "Show only the N biggest changes; 0 shows all (default: all for json, else 30)", "N"},
           {"-o,--output", &settings->output, "Write here rather than to stdout", "OUT"}},
      .examples = {{"tally diff old.tally new.tally", "What got slower or faster."},
                   {"tally diff old.tally new.tally --by line", "The source lines that caused it."},
                   {"tally diff base.tally pr.tally --each 'bench_*' --fail-above 0.5 --format markdown",
                    "Gate each benchmark of a pull request, and write its comment."}},
      .run = [settings] { return run_diff(*settings); },
  };
  add_view_options(command.options, settings->view);
  add_search_options(command.options, settings->request.search);
  return command;
}

}  // namespace tally
