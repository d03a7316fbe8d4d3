#include <memory>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "profile/format/profile_output.h"
#include "profile/model/query.h"
#include "qemu/record/record.h"
#include "tool/commands/commands.h"
#include "tool/commands/rewrite_options.h"
#include "views/report/notes.h"

namespace tally {
namespace {

struct State {
  record::Options native;
  StyleOptions style;
  guest::Settings guest;
};

void tell_result(Profile& profile, const std::string& path) {
  // Nearly every program reads the clock, and the reports say so.
  std::erase_if(profile.gaps, [&](const Gap& gap) {
    return gap.module != kNoModule && profile.modules[gap.module].path == "[vdso]";
  });
  for (const std::string& note : report::gap_notes(profile)) warn("{}", note);
  tell_user(fmt::format("{} instructions, written to {}", with_separators(instruction_total(profile)), path));
}

// Returns the command's wait status.
int record_and_write(const State& state) {
  const RecordingSettings& settings = state.native.settings;
  ProfileOutput out(settings.output, {.command = settings.command, .is_rewritten = settings.interval_seconds > 0});
  const auto keep = [&](const Profile& profile) { out.write(profile); };
  const auto finish = [&](auto recording) {
    if (!recording.profile.modules.empty()) tell_result(recording.profile, settings.output);
    return recording.wait_status;
  };
  return state.guest.files.empty() ? finish(record::record(state.native, keep))
                                   : finish(guest::record(settings, state.guest, keep));
}

int run(State& state) {
  check_settings(state.native.settings);
  guest::check_settings(state.guest);
  state.native.style = state.style.style();
  if (!state.guest.files.empty()) refuse_native_options(state.native);
  return pass_on_wait_status(record_and_write(state));
}

}  // namespace

cli::Command record_command() {
  const auto state = std::make_shared<State>();
  std::vector<cli::Option> options = recording_options(state->native.settings);
  std::vector<cli::Option> stacks;
  state->style.add_stacks_to(stacks);
  options.insert(options.begin() + 1, stacks[0]);
  add_native_options(state->native, options);
  state->style.add_to(options);
  for (cli::Option& option : guest::options(state->guest)) options.push_back(std::move(option));
  return {
      .name = "record",
      .summary = "Run a command and write its exact profile",
      .description =
          "Its libraries, threads and child processes are counted too. Input, output and the exit status are the "
          "command's own.",
      .options = std::move(options),
      .examples =
          {{"tally record -- sqlite3 app.db 'select count(*) from orders'", "Count every instruction, branch and call"},
           {"tally record --stacks -o build.tally -- make -j8", "One profile of a whole build, with call stacks"},
           {"tally record --interval 10 -- ./server", "Keep a readable profile of a program that goes on running"},
           {"tally record --guest fw.elf -- qemu-system-arm -M mps2-an385 -nographic -kernel fw.elf",
            "Profile firmware under QEMU, with a stack for each task and interrupt"}},
      .program = &state->native.settings.command,
      .failure_status = 125,
      .run = [state] { return run(*state); },
  };
}

}  // namespace tally
