#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command dump_command() {
  return {.name = "dump", .run = []() -> int { fail("dump is not built yet"); }};
}

}  // namespace tally
