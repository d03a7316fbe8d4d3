#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command html_command() {
  return {.name = "html", .run = []() -> int { fail("html is not built yet"); }};
}

}  // namespace tally
