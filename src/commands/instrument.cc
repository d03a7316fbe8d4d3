#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command instrument_command() {
  return {.name = "instrument", .run = []() -> int { fail("instrument is not built yet"); }};
}

}  // namespace tally
