#include <memory>

#include "base/support/error.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"
#include "tool/load/load.h"
#include "views/exports/formats.h"

namespace tally {
namespace {

struct Arguments {
  std::string file;
  std::string format;
  std::string output;
  ViewOptions view;
  exports::Options options;
};

int run(Arguments& arguments) {
  checked_output(arguments.output);
  search_in_inputs(arguments.options.search, {arguments.file});
  arguments.view.prepare = [&](Profile& whole) {
    exports::prepare_functions(whole, arguments.format, arguments.options, arguments.view.threads);
  };
  auto [file, profile, metric] = load_view({arguments.file}, arguments.view);
  arguments.options.metric = metric.name;
  exports::export_profile(profile, arguments.format, arguments.options, arguments.output);
  return 0;
}

}  // namespace

cli::Command export_command() {
  const auto arguments = std::make_shared<Arguments>();
  std::vector<std::string> names;
  std::string description = "The formats, and what reads them:";
  for (const exports::Format& format : exports::formats()) {
    names.emplace_back(format.name);
    description += fmt::format("\n  {:11}{}", format.name, format.read_by);
  }
  cli::Command command{
      .name = "export",
      .summary = "Write a profile for another viewer, or for an optimiser",
      .description = description,
      .options = {{.names = "FILE", .target = &arguments->file, .help = "The profile (default: ./profile.tally)"},
                  {.names = "--format",
                   .target = &arguments->format,
                   .help = "One of the formats above",
                   .value_name = "F",
                   .choices = names,
                   .required = true},
                  {.names = "-o,--output",
                   .target = &arguments->output,
                   .help = "The file to write, or - for stdout",
                   .value_name = "OUT",
                   .required = true},
                  {.names = "--module",
                   .target = &arguments->options.module,
                   .help = "Only these modules (default all; for bolt, llvm, gcc and order, the program)",
                   .value_name = "GLOB"},
                  inlines_option(arguments->options.inlines),
                  {.names = "--call-graph",
                   .target = &arguments->options.call_graph,
                   .help = "With `order`, write lld's --call-graph-ordering-file"}},
      .examples = {{"tally export --format callgrind -o callgrind.out", "Open the profile in KCachegrind."},
                   {"tally export --format lcov -o coverage.info", "Coverage of the program as it was built."},
                   {"tally export --format llvm -o app.prof", "Feed clang's -fprofile-sample-use."}},
      .run = [arguments] { return run(*arguments); }};
  add_view_options(command.options, arguments->view);
  add_search_options(command.options, arguments->options.search);
  return command;
}

}  // namespace tally
