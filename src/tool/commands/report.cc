#include "views/report/report.h"

#include <memory>

#include "binary/symbols/binary.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"
#include "tool/load/load.h"

namespace tally {
namespace {

struct Settings {
  std::vector<std::string> files;
  std::string output = "-";
  report::Request request;
};

int run_report(const Settings& settings) {
  const report::Request& request = settings.request;
  symbols::check_search_options(request.search);
  OutputFile out(checked_output(settings.output));
  Profile profile = load_profiles(settings.files, {.sum_threads = request.view != "thread"});
  std::vector<std::string> globs = request.functions;
  globs.insert(globs.end(), request.focus.begin(), request.focus.end());
  symbols::name_functions(profile, request.search, globs);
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
          "Several files are summed. The views are function, module, line, file, instruction, branch, callers and\n"
          "callees, and with stacks also thread, top-down and bottom-up.",
      .options = {{"FILE", &settings->files, "Profiles, or folders of them (default: ./profile.tally)"},
                  {"--by", &request.view, "What a row is (default: function)", "VIEW", report::view_names()},
                  {"--format", &request.format, "text (the default), json or csv", "FORMAT", {"text", "json", "csv"}},
                  {"--top", &request.top, "Show only the N hottest rows; 0 shows all (default: 30 for text, else all)",
                   "N"},
                  {"--module", &request.modules, "Keep the modules whose path or file name matches", "GLOB"},
                  {"--function", &request.functions, "Keep the rows of the functions that match", "GLOB"},
                  {"--focus", &request.focus, "Keep what ran under the functions that match; needs stacks", "GLOB"},
                  {.names = "--depth",
                   .target = &request.depth,
                   .help = "Show N levels of a tree (default: all for top-down, 16 for bottom-up)",
                   .value_name = "N",
                   .positive = true},
                  {"-o,--output", &settings->output, "Write here rather than to stdout", "OUT"}},
      .examples = {{"tally report", "The hottest functions of the last recording."},
                   {"tally report --by top-down --focus 'parse*'", "The call tree under the parser."},
                   {"tally report --by callers --function malloc", "Who calls malloc, and at what cost."},
                   {"tally report a.tally b.tally --by branch --format csv", "Every taken branch of two runs."}},
      .run = [settings] { return run_report(*settings); },
  };
  add_search_options(command.options, request.search);
  return command;
}

}  // namespace tally
