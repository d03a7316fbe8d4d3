#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command diff_command() {
  return {.name = "diff", .run = []() -> int { fail("diff is not built yet"); }};
}

}  // namespace tally
