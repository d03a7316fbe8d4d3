#include "base/support/error.h"
#include "qemu/record/record.h"

namespace tally::guest {

std::vector<cli::Option> options(Settings& settings) {
  return {
      {"--guest", &settings.files, "CMD is QEMU, running this ELF, Intel HEX or raw image; may be repeated",
       "FILE[@ADDRESS]"},
      {.names = "--time-limit",
       .target = &settings.time_limit,
       .help = "End a guest after this much real time",
       .value_name = "SECONDS",
       .positive = true},
      {.names = "--instruction-limit",
       .target = &settings.instruction_limit,
       .help = "End a guest after this many instructions",
       .value_name = "N",
       .positive = true},
      {"--from", &settings.from, "Count a guest from the first entry of this function", "SYMBOL"},
      {"--until", &settings.until, "End a guest at the first entry of this function", "SYMBOL"},
      {.names = "--instruction-rate",
       .target = &settings.instruction_rate,
       .help = "A guest's instructions per second, for its timeline (default: 1000000000)",
       .value_name = "N",
       .positive = true},
  };
}

void check_settings(const Settings& settings) {
  if (!settings.files.empty()) return;
  if (settings.time_limit != 0 || settings.instruction_limit != 0 || settings.instruction_rate != 0 ||
      !settings.from.empty() || !settings.until.empty()) {
    fail("--time-limit, --instruction-limit, --instruction-rate, --from and --until need --guest");
  }
}

}  // namespace tally::guest
