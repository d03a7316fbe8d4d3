#include "views/report/report.h"

#include <memory>

#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"

namespace tally {
namespace {

struct Settings {
  std::vector<std::string> files;
  std::string output = "-";
  ViewOptions view;
  report::Request request;
};

int run_report(Settings& settings) {
  report::Request& request = settings.request;
  // Instructions belong to no system call.
  if (!request.system_calls.empty() && settings.view.metric == kInstructions)
    settings.view.metric = report::kSystemCalls;
  request.metric = settings.view.metric;
  request.part = settings.view.describe_part();
  symbols::check_search_options(request.search);
  OutputFile out(checked_output(settings.output));
  search_in_inputs(request.search, settings.files);
  settings.view.prepare = [&](Profile& whole) { report::prepare_functions(whole, request, settings.view.threads); };
  Profile profile = load_view(settings.files, settings.view, {.sum_threads = !report::shows_ids(request)}).profile;
  report::write_report(std::move(profile), request, out);
  out.commit();
  return 0;
}

}  // namespace

cli::Command report_command() {
  const auto settings = std::make_shared<Settings>();
  report::Request& request = settings->request;
  cli::Command command{
      .name = "report",
      .summary = "Show a profile as a table, hottest first",
      .description =
          "Several files are summed. The views are function, module, line, file, instruction, branch, callers,\n"
          "callees, process, region and coverage; with stacks also thread, top-down and bottom-up; and with --time "
          "also\n"
          "syscall.",
      .options =
          {{"FILE", &settings->files, "Profiles, or folders of them (default: ./profile.tally)"},
           {"--by", &request.view, "What a row is (default: function)", "VIEW", report::view_names()},
           {"--format", &request.format, "text (the default), json or csv", "FORMAT", {"text", "json", "csv"}},
           {"--top", &request.top, "Show only the N hottest rows; 0 shows all (default: 30 for text, else all)", "N"},
           {"--sort", &request.sort, "Sort by this numeric field of the view, such as inclusive or calls", "FIELD"},
           {"--per", &request.per, "Divide each metric by the calls of this function", "GLOB"},
           {"--module", &request.modules, "Keep the modules whose path or file name matches", "GLOB"},
           {"--function", &request.functions, "Keep the rows of the functions that match", "GLOB"},
           {"--focus", &request.focus, "Keep what ran under the functions that match; needs stacks", "GLOB"},
           inlines_option(request.inlines),
           {"--fold-plt", &request.folds_plt, "Count each PLT stub as part of the function that it leads to"},
           {"--syscall", &request.system_calls, "Keep only the counts and time of the system calls that match", "GLOB"},
           {.names = "--depth",
            .target = &request.depth,
            .help = "Show N levels of a tree (default: all for top-down, 16 for bottom-up)",
            .value_name = "N",
            .positive = true},
           {"-o,--output", &settings->output, "Write here rather than to stdout", "OUT"}},
      .examples = {{"tally report", "The hottest functions of the last recording."},
                   {"tally report --by top-down --focus 'parse*'", "The call tree under the parser."},
                   {"tally report --by callers --function malloc", "Who calls malloc, and at what cost."},
                   {"tally report --by line --sort inclusive", "The lines that caused the most, with their calls."},
                   {"tally report --metric cpu_ns", "Where the time went, after `tally record --time`."},
                   {"tally report b.tally --since a.tally --per handle_request",
                    "What one request cost between two snapshots."},
                   {"tally report a.tally b.tally --by branch --format csv", "Every taken branch of two runs."}},
      .run = [settings] { return run_report(*settings); },
  };
  add_view_options(command.options, settings->view);
  add_search_options(command.options, request.search);
  return command;
}

}  // namespace tally
