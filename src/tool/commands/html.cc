#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/support/error.h"
#include "base/support/process.h"
#include "binary/symbols/binary.h"
#include "tool/commands/commands.h"
#include "tool/commands/view_options.h"
#include "tool/load/load.h"
#include "views/html/page.h"
#include "views/source/inlines.h"

namespace tally {
namespace {

struct Arguments {
  std::vector<std::string> files;
  std::string output;
  std::string syntax = "intel";
  bool open = false;
  ViewOptions view;
  html::Options options;
};

// The options of `view` that choose a part, for a command that may be run in another folder.
std::vector<std::string> part_arguments(const ViewOptions& view) {
  std::vector<std::string> words;
  for (const std::string& glob : view.threads) words.insert(words.end(), {"--thread", glob});
  for (const std::string& glob : view.regions) words.insert(words.end(), {"--region", glob});
  for (const std::string& file : view.since) words.insert(words.end(), {"--since", std::filesystem::absolute(file)});
  return words;
}

// xdg-open may stay until the browser ends, so it gets none of tally's streams, and only a moment in which to fail.
void open_in_browser(const std::string& page) {
  constexpr std::chrono::seconds kTimeToFail(2);
  const std::string path = std::filesystem::absolute(page);
  const std::vector<std::string> words{"xdg-open", path};
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&streams, stream, "/dev/null", O_RDWR, 0);
  }
  pid_t child = 0;
  const int error = posix_spawnp(&child, "xdg-open", &streams, nullptr, to_argv(words).data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) fail("wrote {}, but cannot run xdg-open; install xdg-utils, or open the page yourself", path);

  int status = 0;
  const auto deadline = std::chrono::steady_clock::now() + kTimeToFail;
  while (waitpid(child, &status, WNOHANG) == 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (status != 0) fail("wrote {}, but xdg-open could not start a browser; open the page yourself", path);
}

int run(Arguments& arguments) {
  if (arguments.files.size() > 2) fail("html takes one profile, or two to compare; sum more with `tally merge`");
  if (arguments.files.empty()) arguments.files.emplace_back();
  if (arguments.output.empty() && !arguments.open) fail("html needs -o OUT.html, or --open");
  if (arguments.output.empty()) arguments.output = "profile.html";
  if (arguments.output == "-" && arguments.open) fail("--open needs a file; give -o another name than -");
  arguments.options.syntax = disasm::syntax_named(arguments.syntax);
  OutputFile output(checked_output(arguments.output));
  std::vector<diff::NamedProfile> runs;
  search_in_inputs(arguments.options.search, arguments.files);
  arguments.view.prepare = [&](Profile& profile) {
    const html::Options& options = arguments.options;
    symbols::name_functions(profile, options.search, options.functions);
    // The page adds inlined frames by itself, but cannot once a thread has been chosen.
    if (!options.inlines || arguments.view.threads.empty()) return;
    for (const std::string& line :
         source::add_inlined_frames(profile, options.search, {.is_all = true}, {.threads = arguments.view.threads})) {
      tell_user(line);
    }
  };
  for (LoadedView& loaded : load_views(arguments.files, arguments.view)) {
    runs.push_back({loaded.file, std::move(loaded.profile)});
  }
  arguments.options.metric = arguments.view.metric;
  arguments.options.part = arguments.view.describe_part();
  arguments.options.part_arguments = part_arguments(arguments.view);
  const std::vector<std::string> advice = html::write_page(std::move(runs), arguments.options, output);
  output.commit();
  for (const std::string& line : advice) tell_user(line);
  if (arguments.open) open_in_browser(arguments.output);
  return 0;
}

}  // namespace

cli::Command html_command() {
  const auto arguments = std::make_shared<Arguments>();
  cli::Command command{
      .name = "html",
      .summary = "Write a profile as one self-contained web page",
      .description =
          "The page has findings, a function table, flame graphs, a timeline, callers and callees, source beside\n"
          "assembly, and control-flow graphs, for each metric, thread, process and region. Unless you give\n"
          "--no-source, it holds the source lines that it shows.",
      .options = {{.names = "FILE",
                   .target = &arguments->files,
                   .help = "The profile (default: ./profile.tally), or an old and a new one"},
                  {.names = "-o,--output",
                   .target = &arguments->output,
                   .help = "The page to write (with --open, default: profile.html)",
                   .value_name = "OUT.html"},
                  {.names = "--open", .target = &arguments->open, .help = "Also open the page, through xdg-open"},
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
                  inlines_option(arguments->options.inlines),
                  syntax_option(arguments->syntax)},
      .examples = {{"tally html --open", "Show the last recording; with --stacks it has a full flame graph."},
                   {"tally html old.tally new.tally -o change.html", "What changed between two runs or builds."}},
      .run = [arguments] { return run(*arguments); }};
  add_view_options(command.options, arguments->view);
  add_search_options(command.options, arguments->options.search);
  return command;
}

}  // namespace tally
