#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command record_command() {
  return {.name = "record", .run = []() -> int { fail("record is not built yet"); }};
}

}  // namespace tally
