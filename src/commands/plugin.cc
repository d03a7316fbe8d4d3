#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command plugin_command() {
  return {.name = "plugin", .run = []() -> int { fail("plugin is not built yet"); }};
}

}  // namespace tally
