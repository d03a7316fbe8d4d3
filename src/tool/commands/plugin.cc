#include <memory>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/text.h"
#include "tool/commands/commands.h"

namespace tally {
namespace {

struct PluginOptions {
  bool count = false;
  std::string profile;
};

std::string plugin_text(const PluginOptions& options) {
  if (options.count && !options.profile.empty())
    fail("--count and --use are for two separate builds; give one of them");
  std::string plugin = installed_file("tally-llvm.so");
  if (!options.count && options.profile.empty()) return plugin;
  std::string pass = shell_quote("-fpass-plugin=" + plugin);
  if (options.count) return pass;
  // -fplugin loads it early enough for its option to be known. A bare -mllvm would also reach the assembler, which
  // loads no plugin. The path is absolute since build systems run the compiler in other folders.
  return fmt::format("{} {} -Xclang -mllvm -Xclang {}", pass, shell_quote("-fplugin=" + plugin),
                     shell_quote("-tally-use=" + real_path(options.profile)));
}

}  // namespace

cli::Command plugin_command() {
  auto options = std::make_shared<PluginOptions>();
  return {
      .name = "plugin",
      .summary = "Print the path of the clang plugin, or the flags for one of its modes",
      .description =
          "The plugin works inside clang 19. In count mode it makes a program that counts each of its basic blocks "
          "exactly, and writes a profile to $TALLY_OUTPUT (default ./NAME.%p.tally). In use mode it gives those counts "
          "to the optimiser. With no option, the plugin's path is printed.",
      .options = {{.names = "--count", .target = &options->count, .help = "Print the flags for a build that counts"},
                  {.names = "--use",
                   .target = &options->profile,
                   .help = "Print the flags for a build that is optimised with this profile",
                   .value_name = "FILE"}},
      .examples = {{"clang-19 -O2 -g $(tally plugin --count) app.c -o app", "Build a program that counts"},
                   {"clang-19 -O2 -g $(tally plugin --use app.tally) app.c -o app", "Build it again with the counts"}},
      .run =
          [options] {
            fmt::print("{}\n", plugin_text(*options));
            return 0;
          },
  };
}

}  // namespace tally
