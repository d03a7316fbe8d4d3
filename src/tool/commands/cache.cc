#include <memory>

#include "base/support/error.h"
#include "base/support/text.h"
#include "binary/store/cache_folder.h"
#include "binary/store/store.h"
#include "tool/commands/commands.h"

namespace tally {
namespace {

int run(bool clears) {
  const std::string folder = cache_folder();
  const u64 limit = cache::size_limit();
  if (clears) cache::trim(folder, 0);
  const cache::Usage usage = cache::measure(folder);
  fmt::print("Folder           {}\n", printable(folder));
  fmt::print("Rewritten files  {}{}\n", with_separators(usage.rewritten_files),
             clears && usage.rewritten_files != 0 ? " (in use)" : "");
  fmt::print("Size             {} of {}\n", human_size(usage.bytes), human_size(limit));
  return 0;
}

}  // namespace

cli::Command cache_command() {
  const auto clears = std::make_shared<bool>();
  return {
      .name = "cache",
      .summary = "Show or empty the cache of rewritten code",
      .description =
          "The cache is in $TALLY_CACHE (default $XDG_CACHE_HOME/tally). The files that were used longest ago are "
          "dropped when it passes $TALLY_CACHE_LIMIT (default 4G).",
      .options = {{"--clear", clears.get(), "Remove every file that no recording is using"}},
      .examples = {{"tally cache", "Show the folder and its size"}, {"tally cache --clear", "Empty it"}},
      .run = [clears] { return run(*clears); },
  };
}

}  // namespace tally
