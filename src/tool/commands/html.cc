#include <memory>

#include "base/support/error.h"
#include "binary/symbols/binary.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"
#include "tool/load/load.h"
#include "views/html/page.h"

namespace tally {
namespace {

struct Arguments {
  std::vector<std::string> files;
  std::string output;
  std::string syntax = "intel";
  ViewOptions view;
  html::Options options;
};

int run(Arguments& arguments) {
  if (arguments.files.size() > 2) fail("html takes one profile, or two to compare; sum more with `tally merge`");
  if (arguments.files.empty()) arguments.files.emplace_back();
  arguments.options.syntax = disasm::syntax_named(arguments.syntax);
  OutputFile output(checked_output(arguments.output));
  std::vector<diff::NamedProfile> runs;
  search_in_inputs(arguments.options.search, arguments.files);
  for (LoadedView& loaded : load_views(arguments.files, arguments.view)) {
    runs.push_back({loaded.file, std::move(loaded.profile)});
  }
  for (auto& [file, profile] : runs)
    symbols::name_functions(profile, arguments.options.search, arguments.options.functions);
  arguments.options.metric = arguments.view.metric;
  arguments.options.part = arguments.view.describe_part();
  const std::vector<std::string> advice = html::write_page(std::move(runs), arguments.options, output);
  output.commit();
  for (const std::string& line : advice) tell_user(line);
  return 0;
}

}  // namespace

cli::Command html_command() {
  const auto arguments = std::make_shared<Arguments>();
  cli::Command command{
      .name = "html",
      .summary = "Write a profile as one self-contained web page",
      .description =
          "The page has a summary, a function table, a flame graph, callers and callees, source beside\n"
          "assembly, and control-flow graphs. Unless you give --no-source, it holds the source lines that it shows.",
      .options = {{.names = "FILE",
                   .target = &arguments->files,
                   .help = "The profile (default: ./profile.tally), or an old and a new one"},
                  {.names = "-o,--output",
                   .target = &arguments->output,
                   .help = "The page to write",
                   .value_name = "OUT.html",
                   .required = true},
                  {.names = "--top",
                   .target = &arguments->options.top,
                   .help = "Hold the code of the N hottest functions, or 0 for all (default: 6 MiB of it)",
                   .value_name = "N"},
                  {.names = "--function",
                   .target = &arguments->options.functions,
                   .help = "Also hold the code of these functions (repeatable)",
                   .value_name = "GLOB"},
                  {.names = "--no-source",
                   .target = &arguments->options.no_source,
                   .help = "Leave the text of source lines out of the page"},
                  syntax_option(arguments->syntax)},
      .examples = {{"tally html -o profile.html", "The last recording; with --stacks it has a full flame graph."},
                   {"tally html old.tally new.tally -o change.html", "What changed between two runs or builds."}},
      .run = [arguments] { return run(*arguments); }};
  add_view_options(command.options, arguments->view);
  add_search_options(command.options, arguments->options.search);
  return command;
}

}  // namespace tally
