#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command annotate_command() {
  return {.name = "annotate", .run = []() -> int { fail("annotate is not built yet"); }};
}

}  // namespace tally
