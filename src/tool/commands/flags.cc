#include <memory>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/text.h"
#include "tool/commands/commands.h"
#include "tool/optimize/compilers.h"

namespace tally {
namespace {

struct FlagsOptions {
  bool train = false;
  std::string profile;
};

std::string flags_text(const FlagsOptions& options) {
  if (options.train != options.profile.empty()) fail("give one of --train and --use; they are for two separate builds");
  const auto compiler = optimize::find_compiler("CC", "cc");
  if (!compiler) fail("found neither clang nor GCC; name the compiler in CC");
  const optimize::Recipe& recipe = compiler->recipes[0];
  if (options.train) return recipe.training;
  const MappedFile must_exist(options.profile);
  // The path is absolute since build systems run the compiler in other folders.
  return fmt::format("{} {}", shell_quote(recipe.profile_option + real_path(options.profile)), recipe.optimising);
}

}  // namespace

cli::Command flags_command() {
  auto options = std::make_shared<FlagsOptions>();
  return {
      .name = "flags",
      .summary = "Print the compiler flags for a training build, or for one that uses a profile",
      .description =
          "These are the flags that `tally optimize --build` adds. They suit the compiler in $CC (default: cc), "
          "which must be clang or GCC.",
      .options = {{.names = "--train", .target = &options->train, .help = "Print the flags for a build to record"},
                  {.names = "--use",
                   .target = &options->profile,
                   .help = "Print the flags for a build that uses this file from `tally export`",
                   .value_name = "FILE"}},
      .examples = {{"$CC -O2 $(tally flags --train) app.c -o app", "Build a program to record"},
                   {"$CC -O2 $(tally flags --use app.prof) app.c -o app", "Build it again with the exported profile"}},
      .run =
          [options] {
            fmt::print("{}\n", flags_text(*options));
            return 0;
          },
  };
}

}  // namespace tally
