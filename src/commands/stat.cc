#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command stat_command() {
  return {.name = "stat", .run = []() -> int { fail("stat is not built yet"); }};
}

}  // namespace tally
