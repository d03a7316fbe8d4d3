#include <algorithm>
#include <memory>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "profile/format/profile_output.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "qemu/record/record.h"
#include "tool/commands/commands.h"
#include "tool/commands/rewrite_options.h"
#include "views/report/notes.h"

namespace tally {
namespace {

struct State {
  NativeOptions native;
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

void warn_of_unused_globs(const Profile& profile, const std::vector<std::string>& globs) {
  for (const std::string& glob : globs) {
    const auto matches = [&](const Region& region) {
      return glob_matches(glob, region.name) || glob_matches(glob + "(*", region.name) ||
             comparable_name(glob) == region.name;
    };
    if (std::ranges::none_of(profile.regions, matches))
      warn("--region '{}' matches no function that ran", printable(glob));
  }
}

// These two return the command's wait status.
int record_natively(const record::Options& options, ProfileOutput& out) {
  u64 dumps = 0;
  const auto dump = [&](const Profile& profile) {
    const std::string path = fmt::format("{}.{}", out.path(), ++dumps);
    ProfileOutput(path).write(profile);
    tell_user(fmt::format("the program asked for a dump, which is in {}; counting goes on from zero", path));
  };
  record::Recording recording = record::record(options, [&](const Profile& profile) { out.write(profile); }, dump);
  if (recording.profile.modules.empty()) return recording.wait_status;
  warn_of_unused_globs(recording.profile, options.region_globs);
  tell_result(recording.profile, out.path());
  if (!recording.failure.empty()) fail("{}", recording.failure);
  return recording.wait_status;
}

int record_guest(const RecordingSettings& settings, const guest::Settings& guest, ProfileOutput& out) {
  auto recording = guest::record(settings, guest, [&](const Profile& profile) { out.write(profile); });
  if (!recording.profile.modules.empty()) tell_result(recording.profile, out.path());
  return recording.wait_status;
}

int run(const State& state) {
  const record::Options options = state.native.options();
  const RecordingSettings& settings = options.settings;
  const bool is_native = state.guest.files.empty();
  guest::check_settings(state.guest);
  if (!is_native) state.native.refuse();
  ProfileOutput out(settings.output, {.command = settings.command, .is_rewritten = settings.interval_seconds > 0});
  return pass_on_wait_status(is_native ? record_natively(options, out) : record_guest(settings, state.guest, out));
}

}  // namespace

cli::Command record_command() {
  const auto state = std::make_shared<State>();
  std::vector<cli::Option> options = recording_options(state->native.settings());
  std::vector<cli::Option> native;
  state->native.add_to(native, true);
  options.insert(options.begin() + 1, native.begin(), native.end());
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
           {"tally record --time --heap -- ./app", "Where the time goes, and who allocates"},
           {"tally record --interval 10 -- ./server", "Keep a readable profile of a program that goes on running"},
           {"tally record --guest fw.elf -- qemu-system-arm -M mps2-an385 -nographic -kernel fw.elf",
            "Profile firmware under QEMU, with a stack for each task and interrupt"}},
      .program = &state->native.settings().command,
      .failure_status = 125,
      .run = [state] { return run(*state); },
  };
}

}  // namespace tally
