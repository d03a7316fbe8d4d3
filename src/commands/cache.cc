#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command cache_command() {
  return {.name = "cache", .run = []() -> int { fail("cache is not built yet"); }};
}

}  // namespace tally
