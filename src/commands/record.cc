#include <memory>

#include "commands/commands.h"
#include "guest/record.h"
#include "support/error.h"
#include "support/process.h"

namespace tally {

cli::Command record_command() {
  struct State {
    RecordingSettings recording;
    guest::Settings guest;
  };
  const auto state = std::make_shared<State>();
  std::vector<cli::Option> options = recording_options(state->recording);
  for (cli::Option& option : guest::options(state->guest)) options.push_back(std::move(option));
  return {
      .name = "record",
      .summary = "Run a command and write its exact profile",
      .options = std::move(options),
      .examples = {{"tally record --guest fw.elf -- qemu-system-arm -M mps2-an385 -nographic -kernel fw.elf",
                    "Profile firmware under QEMU, with a stack for each task and interrupt"}},
      .program = &state->recording.command,
      .failure_status = 125,
      .run =
          [state] {
            check_settings(state->recording);
            guest::check_settings(state->guest);
            if (state->guest.files.empty()) fail("native recording is not built yet");
            return pass_on_wait_status(guest::record(state->recording, state->guest));
          },
  };
}

}  // namespace tally
