#include "qemu/record/record.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <thread>
#include <utility>

#include "base/support/error.h"
#include "binary/store/store.h"
#include "profile/model/fold.h"
#include "profile/model/normalize.h"
#include "profile/model/recordings.h"
#include "qemu/protocol/request.h"
#include "qemu/record/emulator.h"
#include "qemu/record/image_check.h"
#include "qemu/record/profile_builder.h"
#include "qemu/record/threads.h"
#include "qemu/record/timeline_reader.h"

namespace tally::guest {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kBetweenPolls{0.05};
constexpr Seconds kBetweenPollsOfTrace{0.002};
constexpr Seconds kTimeToHint{3};
constexpr Seconds kTimeToShutDown{5};
constexpr Seconds kBetweenAttempts{0.001};
constexpr int kAttemptsOfSleep = 50;
constexpr int kMaxAttempts = 3000;  // a busy machine may leave QEMU without a CPU for long

// A shell that runs QEMU passes on its death by a signal as a status of 128 and more.
int signal_in(int wait_status) {
  return WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : std::max(WEXITSTATUS(wait_status) - 128, 0);
}

GuestFile parse_guest_file(const std::string& word) {
  const size_t at = word.rfind('@');
  if (at == std::string::npos || access(word.c_str(), F_OK) == 0) return {real_path(word)};
  const bool is_hex = word.compare(at + 1, 2, "0x") == 0;
  const char* const end = word.data() + word.size();
  u64 address = 0;
  const auto [stop, error] = std::from_chars(word.data() + at + (is_hex ? 3 : 1), end, address, is_hex ? 16 : 10);
  if (error != std::errc() || stop != end) fail("{} is neither a file nor FILE@ADDRESS, as in fw.bin@0x8000", word);
  return {real_path(word.substr(0, at)), address};
}

Request make_request(const RecordingSettings& recording, const Settings& settings) {
  Request request{
      {recording.max_contexts, settings.instruction_limit, getpid(), recording.trace}, settings.from, settings.until};
  for (const std::string& word : settings.files) request.files.push_back(parse_guest_file(word));
  return request;
}

void check_function(std::string_view option, const std::string& name, const ModuleList& modules) {
  for (ModuleId id = 0; id < modules.guest_files(); id++) {
    if (name.empty() || modules.image(id)->has_function(name)) return;
  }
  fail("{} {}: no --guest file has a function of that name; it may be inlined, or the file stripped", option, name);
}

// Firmware is rebuilt often. With a copy in the cache, an older profile can still be annotated.
void keep_originals(const ModuleList& modules) {
  try {
    const cache::Store store;
    for (ModuleId id = 0; id < modules.guest_files(); id++) {
      store.keep_original(modules.identity(id).content_hash, modules.image(id)->file_bytes());
    }
    cache::trim(store.folder(), cache::size_limit());
  } catch (const Error& error) {
    warn("no copy of the guest is kept for annotating it after a rebuild: {}", error.what());
  }
}

class Recorder {
 public:
  Recorder(const RecordingSettings& recording, const Settings& settings,
           const std::function<void(const Profile&)>& keep)
      : recording_(recording), settings_(settings), keep_(keep), processes_(folder_, modules_) {
    const Request request = make_request(recording, settings);
    for (const GuestFile& file : request.files) modules_.add_guest_file(file.path);
    check_function("--from", settings.from, modules_);
    check_function("--until", settings.until, modules_);
    write_request(request, folder_.path());
    if (recording.trace) timeline_.emplace(trace::Limits{recording.trace_limit(), recording.trace_min});
  }

  Recording run() {
    if (const std::optional<int> early_end = supervisor_.poll()) return {.wait_status = *early_end};
    const Emulator emulator(supervisor_, recording_.command, folder_.path());
    std::optional<int> wait_status;
    try {
      wait_status = watch();
    } catch (const Error&) {
      processes_.signal_running(SIGKILL);  // the command may be a script, whose end would leave QEMU running
      throw;
    }
    if (!wait_status) stop();
    poll();
    if (!has_run_code() && wait_status && WIFSIGNALED(*wait_status)) {
      warn("{} ended by {} before it ran any guest code", recording_.command[0], exit_text(*wait_status));
      return {.wait_status = *wait_status};
    }
    check_run();
    const bool reached_limit = processes_.first()->status().reached_limit;
    if (!settings_.until.empty() && !reached_limit) warn("the guest ended before it reached {}", settings_.until);
    wait_status_ = reached_limit ? 0 : wait_status.value_or(0);
    Profile profile = make_profile();
    keep_(profile);
    keep_originals(modules_);
    return {std::move(profile), *wait_status_};
  }

 private:
  // Returns whether the timeline's events are coming fast.
  bool poll() {
    processes_.poll();
    bool is_busy = false;
    for (GuestProcess& process : processes_.all()) is_busy |= timeline_ && timeline_->read(process);
    return is_busy;
  }

  // Returns QEMU's wait status, or nothing if it is time to stop it.
  std::optional<int> watch() {
    const Seconds interval(recording_.interval_seconds);
    const Clock::time_point start = Clock::now();
    Clock::time_point last_snapshot = start;
    bool has_hinted = false;
    for (bool is_busy = false;; is_busy = poll()) {
      const Seconds pause = is_busy ? Seconds() : recording_.trace ? kBetweenPollsOfTrace : kBetweenPolls;
      if (const std::optional<int> wait_status = supervisor_.wait(pause)) return wait_status;
      if (settings_.time_limit > 0 && Clock::now() - start >= Seconds(settings_.time_limit)) return std::nullopt;
      if (!has_run_code()) continue;
      Counters& counters = processes_.first()->counters();
      check_images(counters, modules_, false);
      if (!has_hinted && Clock::now() - start > kTimeToHint) {
        has_hinted = true;
        if (!counters.status.is_user_mode && !has_any_image_run(counters))
          warn("so far, QEMU has run no code of a --guest file");
      }
      if (interval > Seconds() && Clock::now() - last_snapshot >= interval && has_begun_counting()) {
        keep_snapshot();
        last_snapshot = Clock::now();
      }
    }
  }

  // A full disk is no reason to end the guest.
  void keep_snapshot() {
    const Profile profile = make_profile();
    try {
      keep_(profile);
    } catch (const Error& error) {
      if (!std::exchange(has_warned_, true)) warn("{}", error.what());
    }
  }

  // A system shuts down in order. A program could catch the signal, so it is killed while it is paused.
  void stop() {
    if (processes_.first() != nullptr && processes_.first()->status().is_user_mode) {
      pause();
      processes_.signal_running(SIGKILL);
    } else if (!processes_.signal_running(SIGTERM)) {
      supervisor_.send(SIGTERM);
    }
    for (const Clock::time_point start = Clock::now(); !supervisor_.wait(kBetweenPollsOfTrace); poll()) {
      if (Clock::now() - start > kTimeToShutDown) supervisor_.send(SIGKILL);
    }
  }

  // Under -icount QEMU does not report that a CPU sleeps, so one that does not answer for a while is taken to.
  void pause() {
    const int attempts = processes_.first()->status().is_user_mode ? kMaxAttempts : kAttemptsOfSleep;
    for (int attempt = 0; attempt < attempts; attempt++) {
      poll();
      if (processes_.try_pause()) return;
      std::this_thread::sleep_for(kBetweenAttempts);
    }
  }

  bool has_run_code() { return processes_.first() != nullptr && processes_.first()->counters().blocks.size > 0; }

  bool has_begun_counting() {
    return std::ranges::any_of(processes_.all(),
                               [](const GuestProcess& process) { return process.status().is_counting; });
  }

  void check_run() {
    if (processes_.first() == nullptr) {
      fail("{} did not load tally's plugin; use a QEMU from 7.2 to 11.1 that is built with plugin support",
           recording_.command[0]);
    }
    Counters& counters = processes_.first()->counters();
    if (!has_run_code()) fail("QEMU ended before it ran any guest code; check that it runs without tally");
    check_images(counters, modules_, true);
    if (!has_begun_counting()) fail("the guest ended before it reached {}, so nothing was counted", settings_.from);
    warn_of_unused_images(counters, modules_);
  }

  Snapshot take_snapshot(GuestProcess& process) {
    std::optional<int> fatal_signal;
    if (process.is_running() || process.status().reached_limit) fatal_signal = 0;
    if (wait_status_ && !process.status().is_child)
      fatal_signal = process.status().has_exited ? 0 : signal_in(*wait_status_);
    for (int attempt = 1;; attempt++) {
      Snapshot snapshot(process.counters(), fatal_signal);
      if (timeline_) timeline_->read(process);
      if (attempt == kMaxAttempts || snapshot.imbalance() == 0 || !process.is_running()) {
        snapshot.rebalance();
        return snapshot;
      }
      std::this_thread::sleep_for(kBetweenAttempts);
    }
  }

  Process identity_of(const GuestProcess& process, u64 order) const {
    const Status& status = process.status();
    Process identity{.order = order, .name = std::filesystem::path(modules_.program().path).filename()};
    if (status.is_user_mode) identity.id = status.process;
    identity.parent = status.parent;
    if (recording_.keeps_arguments()) identity.command = recording_.command;
    if (wait_status_ && !status.is_child && status.replaced_by[0] == '\0') identity.exit = exit_text(*wait_status_);
    if (status.is_child && status.has_exited) identity.exit = std::to_string(status.exit_status);
    return identity;
  }

  // The guest is paused only while its counts are copied.
  Profile collect() {
    pause();
    std::vector<Snapshot> snapshots;
    for (GuestProcess& process : processes_.all()) snapshots.push_back(take_snapshot(process));
    processes_.resume();

    ProfileBuilder builder(modules_, recording_.max_contexts);
    for (size_t i = 0; i < snapshots.size(); i++) {
      GuestProcess& process = processes_.all()[i];
      if (!process.status().is_counting) continue;
      std::vector<Thread> threads = threads_of(process, snapshots[i], modules_);
      if (timeline_) timeline_->catch_up(process, snapshots[i], threads);
      builder.add(process, snapshots[i], std::move(threads), identity_of(process, i));
    }
    Profile profile = std::move(builder).finish(processes_.first()->status().architecture);
    if (timeline_) timeline_->fill(profile);
    return profile;
  }

  Profile make_profile() {
    Profile profile = collect();
    profile.commands = {recording_.stored_command()};
    profile.labels = recording_.labels();
    profile.recordings = {{run_id_, ++snapshots_written_, 0, wait_status_ ? exit_text(*wait_status_) : ""}};
    if (recording_.trace) profile.timeline.instructions_per_second = settings_.instruction_rate;
    fold_stacks(profile, {recording_.max_depth, recording_.max_nodes});
    normalize(profile);
    return profile;
  }

  const RecordingSettings& recording_;
  const Settings& settings_;
  const std::function<void(const Profile&)>& keep_;
  Supervisor supervisor_;  // first, since it forks, and holds back the signals that would leave `folder_` behind
  TemporaryFolder folder_;
  ModuleList modules_;
  ProcessWatcher processes_;
  std::optional<TimelineReader> timeline_;
  const std::string run_id_ = new_run_id();
  u64 snapshots_written_ = 0;
  std::optional<int> wait_status_;  // once the run has ended
  bool has_warned_ = false;
};

}  // namespace

Recording record(const RecordingSettings& recording, const Settings& settings,
                 const std::function<void(const Profile&)>& keep) {
  return Recorder(recording, settings, keep).run();
}

}  // namespace tally::guest
