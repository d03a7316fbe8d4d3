#include "views/pgo/optimize.h"

#include <sys/wait.h>

#include <cstring>
#include <memory>

#include "base/support/error.h"
#include "base/support/process.h"
#include "native/record/record.h"
#include "tool/commands/commands.h"

namespace tally {
namespace {

struct OptimizeOptions {
  std::string output;
  std::vector<std::string> command;
  bool ignore_status = false;
  pgo::ExportOptions subject;
  pgo::BoltSettings bolt;
};

// A run that failed has mostly trained on the paths that report errors.
void check_training_run(int wait_status, const std::string& program) {
  if (wait_status == 0) return;
  const std::string end = WIFSIGNALED(wait_status) ? fmt::format("was killed ({})", strsignal(WTERMSIG(wait_status)))
                                                   : fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  fail("{} {}, so nothing was optimised; if that is as it should be, add --ignore-status", program, end);
}

int run_optimize(OptimizeOptions options) {
  if (options.command.empty()) fail("there is no command to run; give it after --");
  options.bolt.program = pgo::find_bolt(options.bolt.program);
  const std::optional<std::string> program = find_program(options.command[0]);
  if (!program) fail("cannot find {}; give its path", options.command[0]);
  if (options.subject.module.empty()) pgo::check_program_for_bolt(*program);
  if (options.output == "-") fail("stdout belongs to the command; give -o a file");
  OutputFile output(options.output, 0777);

  const record::Recording recording = record::record({.settings = {.command = options.command}});
  if (!options.ignore_status) check_training_run(recording.wait_status, options.command[0]);
  pgo::optimize(recording.profile, options.subject, options.bolt, output);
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
                   .target = &options->subject.module,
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
