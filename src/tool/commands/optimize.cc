#include <memory>

#include "base/support/error.h"
#include "base/support/process.h"
#include "native/record/record.h"
#include "profile/recording/supervisor.h"
#include "tool/commands/commands.h"
#include "tool/optimize/build_loop.h"
#include "views/pgo/bolt.h"

namespace tally {
namespace {

// With --build there is a gain without BOLT too.
std::string find_bolt(const optimize::Options& options) {
  const std::string& wanted = options.bolt.program;
  if (const auto path = wanted.empty() ? pgo::newest_bolt() : find_program(wanted)) return *path;
  if (!wanted.empty()) fail("cannot find {}; give --bolt the path of llvm-bolt", wanted);
  const char* problem =
      "cannot find llvm-bolt; install it (on Debian: apt-get install bolt-22), or name it with --bolt";
  if (options.build.empty() || !options.bolt.options.empty()) fail("{}", problem);
  warn("{}", problem);
  return {};
}

void optimize_with_bolt_alone(const optimize::Options& options) {
  if (options.ignores_output) fail("--ignore-output belongs to --build; leave it out");
  const std::optional<std::string> program = find_program(options.command[0]);
  if (!program) fail("cannot find {}; give its path", options.command[0]);
  if (options.module.empty()) optimize::check_program_for_bolt(*program);
  OutputFile output(options.output, 0777);

  const record::Recording recording = record::record({.settings = {.command = options.command}});
  optimize::check_training_status(options, recording.wait_status);
  optimize::check_output_is_no_input(options, recording.profile);
  const pgo::ExportedModules modules(recording.profile, pgo::ExportOptions{.module = options.module});
  const optimize::BoltResult result = optimize::run_bolt(modules.only(), options.bolt);
  output.write(result.copy);
  output.commit();
  modules.tell_share(optimize::warn_of_skipped_functions(modules.only(), result.functions),
                     "functions that BOLT optimised");
  tell_user("wrote " + output.path());
}

void run_optimize(optimize::Options options) {
  // Before any thread or temporary file exists.
  split_off_front();
  if (options.output == "-") fail("stdout belongs to the command; give -o a file");
  optimize::check_output_is_no_input(options);
  options.bolt.program = find_bolt(options);
  if (options.build.empty()) return optimize_with_bolt_alone(options);
  optimize::build_and_optimize(options);
}

}  // namespace

cli::Command optimize_command() {
  auto options = std::make_shared<optimize::Options>();
  return {
      .name = "optimize",
      .summary = "Record a command, and write a faster copy of its program",
      .description =
          "With --build, tally builds the project three times: as it is, for training, and with the profile. It then "
          "runs "
          "llvm-bolt, checks that the result behaves like the original, and keeps the fastest build. The build must "
          "honour "
          "CFLAGS, CXXFLAGS and LDFLAGS, and use the compilers in CC and CXX. The command runs up to 20 times.\n\n"
          "Without --build, the command runs once, and llvm-bolt lays out its program by the counts. The program needs "
          "its symbol table; link it with -Wl,--emit-relocs so that functions can move too.",
      .options = {{.names = "-o,--output",
                   .target = &options->output,
                   .help = "Write the faster program here",
                   .value_name = "OUT",
                   .required = true},
                  {.names = "--build",
                   .target = &options->build,
                   .help = "A shell command that builds the whole program afresh",
                   .value_name = "COMMAND"},
                  {.names = "--module",
                   .target = &options->module,
                   .help = "Write this program or library, instead of the command's own program",
                   .value_name = "GLOB"},
                  {.names = "--ignore-status",
                   .target = &options->ignores_status,
                   .help = "Go on even if the command fails"},
                  {.names = "--ignore-output",
                   .target = &options->ignores_output,
                   .help = "With --build, do not compare what the builds print"},
                  {.names = "--bolt",
                   .target = &options->bolt.program,
                   .help = "The llvm-bolt to run (default: the newest on $PATH)",
                   .value_name = "PROGRAM"},
                  {.names = "--bolt-option",
                   .target = &options->bolt.options,
                   .help = "Pass this on to llvm-bolt; may be repeated",
                   .value_name = "OPTION"}},
      .examples = {{"tally optimize --build 'make -B' -o app.fast -- ./app typical.input",
                    "Optimise a project, in the compiler and then with BOLT"},
                   {"tally optimize -o app.fast -- ./app typical.input",
                    "Optimise a program without building it again"},
                   {"tally optimize --module libapp.so -o fast/libapp.so -- ./train.sh",
                    "Optimise a library that a script uses"}},
      .program = &options->command,
      .run =
          [options] {
            run_optimize(*options);
            return 0;
          },
  };
}

}  // namespace tally
