#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command export_command() {
  return {.name = "export", .run = []() -> int { fail("export is not built yet"); }};
}

}  // namespace tally
