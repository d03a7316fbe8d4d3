#include "commands/commands.h"
#include "support/error.h"

namespace tally {

cli::Command report_command() {
  return {.name = "report", .run = []() -> int { fail("report is not built yet"); }};
}

}  // namespace tally
