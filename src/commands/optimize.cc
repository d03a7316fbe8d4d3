#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command optimize_command() {
  return {.name = "optimize", .run = []() -> int { fail("optimize is not built yet"); }};
}

}  // namespace tally
