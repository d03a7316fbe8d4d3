#include "qemu/record/record.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <filesystem>

#include "base/support/error.h"
#include "base/support/text.h"
#include "binary/store/store.h"
#include "profile/format/profile_output.h"
#include "profile/model/fold.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/recordings.h"
#include "qemu/protocol/request.h"
#include "qemu/record/emulator.h"
#include "qemu/record/image_check.h"
#include "qemu/record/profile_builder.h"
#include "qemu/record/threads.h"
#include "qemu/record/timeline_reader.h"

namespace tally::guest {
namespace {

constexpr double kPollSeconds = 0.05;
constexpr double kTracePollSeconds = 0.002;
constexpr double kSecondsToHint = 3;
constexpr double kSecondsToShutDown = 5;
constexpr useconds_t kMicrosecondsBetweenAttempts = 1000;
constexpr int kAttemptsOfSleep = 50;
constexpr int kMaxAttempts = 3000;  // a busy machine may leave QEMU without a CPU for long

// A shell that runs QEMU passes on its death by a signal as a status of 128 and more.
int signal_in(int wait_status) {
  return WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : std::max(WEXITSTATUS(wait_status) - 128, 0);
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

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

class Recording {
 public:
  Recording(const RecordingSettings& recording, const Settings& settings)
      : recording_(recording),
        settings_(settings),
        output_(recording.output, {recording.command, recording.interval_seconds > 0}),
        processes_(folder_, modules_) {
    const Request request = make_request(recording, settings);
    for (const GuestFile& file : request.files) modules_.add_guest_file(file.path);
    check_function("--from", settings.from, modules_);
    check_function("--until", settings.until, modules_);
    write_request(request, folder_.path());
    if (recording.trace) timeline_.emplace(trace::Limits{recording.trace_limit(), recording.trace_min});
  }

  int run() {
    Emulator emulator(recording_.command, folder_.path());
    const std::optional<int> wait_status = watch(emulator);
    if (!wait_status) stop(emulator);
    poll();
    check_run();
    const bool reached_limit = processes_.first()->status().reached_limit;
    if (!settings_.until.empty() && !reached_limit) warn("the guest ended before it reached {}", settings_.until);
    wait_status_ = reached_limit ? 0 : wait_status.value_or(0);
    const Profile profile = write();
    keep_originals(modules_);
    for (const Gap& gap : profile.gaps) warn("{}", describe(profile, gap));
    tell_user(
        fmt::format("wrote {} ({} instructions)", recording_.output, with_separators(instruction_total(profile))));
    return *wait_status_;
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
  std::optional<int> watch(Emulator& emulator) {
    const double start = now();
    bool has_hinted = false;
    double next_write = start + recording_.interval_seconds;
    for (bool is_busy = false;; is_busy = poll()) {
      const double pause = is_busy ? 0 : recording_.trace ? kTracePollSeconds : kPollSeconds;
      if (const std::optional<int> wait_status = emulator.wait(pause)) return wait_status;
      if (settings_.time_limit > 0 && now() - start >= settings_.time_limit) return std::nullopt;
      if (processes_.first() == nullptr || processes_.first()->counters().blocks.size == 0) continue;
      Counters& counters = processes_.first()->counters();
      check_images(counters, modules_, false);
      if (!has_hinted && now() - start > kSecondsToHint) {
        has_hinted = true;
        if (!counters.status.is_user_mode && !has_any_image_run(counters))
          warn("so far, QEMU has run no code of a --guest file");
      }
      if (recording_.interval_seconds > 0 && now() >= next_write && has_begun_counting()) {
        write();
        next_write = now() + recording_.interval_seconds;
      }
    }
  }

  // A system shuts down in order. A program could catch the signal, so it is killed while it is paused.
  void stop(Emulator& emulator) {
    if (processes_.first() != nullptr && processes_.first()->status().is_user_mode) {
      pause();
      processes_.signal_running(SIGKILL);
    } else if (!processes_.signal_running(SIGTERM)) {
      emulator.send(SIGTERM);
    }
    for (const double start = now(); !emulator.wait(kTracePollSeconds); poll()) {
      if (now() - start > kSecondsToShutDown) emulator.send(SIGKILL);
    }
  }

  // Under -icount QEMU does not report that a CPU sleeps, so one that does not answer for a while is taken to.
  void pause() {
    const int attempts = processes_.first()->status().is_user_mode ? kMaxAttempts : kAttemptsOfSleep;
    for (int attempt = 0; attempt < attempts; attempt++) {
      poll();
      if (processes_.try_pause()) return;
      usleep(kMicrosecondsBetweenAttempts);
    }
  }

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
    if (counters.blocks.size == 0) fail("QEMU ended before it ran any guest code; check that it runs without tally");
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
      usleep(kMicrosecondsBetweenAttempts);
    }
  }

  Process identity_of(const GuestProcess& process, u64 order) const {
    const Status& status = process.status();
    Process identity{.order = order, .name = std::filesystem::path(modules_.program().path).filename()};
    if (status.is_user_mode) identity.id = status.process;
    identity.parent = status.parent;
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

  Profile write() {
    Profile profile = collect();
    profile.commands = {{recording_.command[0]}};
    profile.labels = recording_.labels();
    profile.recordings = {{run_id_, ++snapshots_written_, 0, wait_status_ ? exit_text(*wait_status_) : ""}};
    if (recording_.trace) profile.timeline.instructions_per_second = settings_.instruction_rate;
    fold_stacks(profile, {recording_.max_depth, recording_.max_nodes});
    normalize(profile);
    output_.write(profile);
    return profile;
  }

  const RecordingSettings& recording_;
  const Settings& settings_;
  ProfileOutput output_;
  TemporaryFolder folder_;
  ModuleList modules_;
  ProcessWatcher processes_;
  std::optional<TimelineReader> timeline_;
  const std::string run_id_ = new_run_id();
  u64 snapshots_written_ = 0;
  std::optional<int> wait_status_;  // once the run has ended
};

}  // namespace

int record(const RecordingSettings& recording, const Settings& settings) {
  return Recording(recording, settings).run();
}

}  // namespace tally::guest
