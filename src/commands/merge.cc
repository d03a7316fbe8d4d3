#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command merge_command() {
  return {.name = "merge", .run = []() -> int { fail("merge is not built yet"); }};
}

}  // namespace tally
