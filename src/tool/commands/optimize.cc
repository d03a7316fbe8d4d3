#include <sys/wait.h>

#include <cstring>
#include <filesystem>
#include <memory>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/process.h"
#include "native/record/record.h"
#include "tool/commands/commands.h"
#include "tool/optimize/bolt_run.h"
#include "views/pgo/bolt.h"

namespace tally {
namespace {

struct OptimizeOptions {
  std::string output;
  std::vector<std::string> command;
  bool ignore_status = false;
  pgo::ExportOptions exported;
  optimize::BoltSettings bolt;
};

// A run that failed has mostly trained on the paths that report errors.
void check_training_run(int wait_status, const std::string& program) {
  if (wait_status == 0) return;
  const std::string end = WIFSIGNALED(wait_status) ? fmt::format("was killed ({})", strsignal(WTERMSIG(wait_status)))
                                                   : fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  fail("{} {}, so nothing was optimised; if that is as it should be, add --ignore-status", program, end);
}

std::string find_bolt(const std::string& wanted) {
  if (!wanted.empty()) {
    if (const auto path = find_program(wanted)) return *path;
    fail("cannot find {}; give --bolt the path of llvm-bolt", wanted);
  }
  if (const auto path = pgo::newest_bolt()) return *path;
  fail("cannot find llvm-bolt; install it (on Debian: apt-get install bolt-22), or name it with --bolt");
}

void check_output_is_not(const std::string& output, const std::string& input) {
  std::error_code missing;
  if (std::filesystem::equivalent(output, input, missing) && std::filesystem::is_regular_file(output)) {
    fail("the output would replace {}, which the command uses; give -o another file", input);
  }
}

int run_optimize(OptimizeOptions options) {
  if (options.command.empty()) fail("there is no command to run; give it after --");
  options.bolt.program = find_bolt(options.bolt.program);
  const std::optional<std::string> program = find_program(options.command[0]);
  if (!program) fail("cannot find {}; give its path", options.command[0]);
  if (options.exported.module.empty()) optimize::check_program_for_bolt(*program);
  if (options.output == "-") fail("stdout belongs to the command; give -o a file");
  check_output_is_not(options.output, *program);
  for (const std::string& word : options.command) check_output_is_not(options.output, word);
  OutputFile output(options.output, 0777);

  const record::Recording recording = record::record({.settings = {.command = options.command}});
  if (!options.ignore_status) check_training_run(recording.wait_status, options.command[0]);
  for (const Module& module : recording.profile.modules) check_output_is_not(options.output, module.path);
  const pgo::ExportedModules modules(recording.profile, options.exported);
  const optimize::BoltResult result = optimize::run_bolt(modules.only(), options.bolt);
  output.write(result.copy);
  output.commit();
  modules.tell_share(result.optimised_instructions, "functions that BOLT optimised");
  tell_user("wrote " + output.path());
  return 0;
}

}  // namespace

cli::Command optimize_command() {
  auto options = std::make_shared<OptimizeOptions>();
  return {
      .name = "optimize",
      .summary = "Record a command, and write a faster copy of its program through BOLT",
      .description =
          "Runs the command once, and lets llvm-bolt lay out the program's code by the counts. The copy keeps its "
          "debug info. The program needs its symbol table; link it with -Wl,--emit-relocs so that functions can move "
          "too.",
      .options = {{.names = "-o,--output",
                   .target = &options->output,
                   .help = "Write the copy here",
                   .value_name = "OUT",
                   .required = true},
                  {.names = "--module",
                   .target = &options->exported.module,
                   .help = "Optimise this program or library, instead of the command's own program",
                   .value_name = "GLOB"},
                  {.names = "--ignore-status",
                   .target = &options->ignore_status,
                   .help = "Go on even if the command fails"},
                  {.names = "--bolt",
                   .target = &options->bolt.program,
                   .help = "The llvm-bolt to run (default: the newest on $PATH)",
                   .value_name = "PROGRAM"},
                  {.names = "--bolt-option",
                   .target = &options->bolt.options,
                   .help = "Pass this on to llvm-bolt; may be repeated",
                   .value_name = "OPTION"}},
      .examples = {{"tally optimize -o app.fast -- ./app typical.input", "Train on one run"},
                   {"tally optimize --module libapp.so -o fast/libapp.so -- ./train.sh",
                    "Optimise a library that a script uses"}},
      .program = &options->command,
      .run = [options] { return run_optimize(*options); },
  };
}

}  // namespace tally
