#include "qemu/record/record.h"

#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <chrono>

#include "base/support/error.h"
#include "base/support/text.h"
#include "binary/store/store.h"
#include "profile/format/binary.h"
#include "profile/model/fold.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "qemu/protocol/request.h"
#include "qemu/record/collector.h"
#include "qemu/record/emulator.h"
#include "qemu/record/image_check.h"

namespace tally::guest {
namespace {

constexpr double kPollSeconds = 0.05;
constexpr double kTracePollSeconds = 0.002;
constexpr double kSecondsToHint = 3;
constexpr double kSecondsToShutDown = 5;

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
  Request request{{recording.max_nodes, recording.max_contexts, settings.instruction_limit, getpid(), recording.trace}};
  for (const std::string& word : settings.files) request.files.push_back(parse_guest_file(word));
  return request;
}

// Firmware is rebuilt often. With a copy in the cache, an older profile can still be annotated.
void keep_originals(const ModuleList& modules, size_t count) {
  try {
    const cache::Store store;
    for (ModuleId id = 0; id < count; id++)
      store.keep_original(modules.identity(id).content_hash, modules.image(id)->file_bytes());
    cache::trim(store.folder(), cache::size_limit());
  } catch (const Error& error) {
    warn("no copy of the guest is kept for annotating it after a rebuild: {}", error.what());
  }
}

class Recording {
 public:
  Recording(const RecordingSettings& recording, const Settings& settings)
      : recording_(recording), settings_(settings), collector_(recording, folder_) {
    const Request request = make_request(recording, settings);
    for (const GuestFile& file : request.files) collector_.add_guest_file(file.path);
    write_request(request, folder_.path());
  }

  int run() {
    Emulator emulator(recording_.command, folder_.path());
    const std::optional<int> wait_status = watch(emulator);
    if (!wait_status) stop(emulator);
    collector_.poll();
    Ledger* ledger = collector_.first_ledger();
    if (ledger == nullptr) {
      fail("{} did not load tally's plugin; use a QEMU from 7.2 to 10.2 that is built with plugin support",
           recording_.command[0]);
    }
    if (ledger->blocks.size == 0) fail("QEMU ended before it ran any guest code; check that it runs without tally");
    check_images(*ledger, collector_.modules(), collector_.guest_files(), true);
    warn_of_unused_images(*ledger, collector_.modules(), collector_.guest_files());
    const Profile profile = write();
    keep_originals(collector_.modules(), collector_.guest_files());
    for (const Gap& gap : profile.gaps) warn("{}", describe(profile, gap));
    tell_user(
        fmt::format("wrote {} ({} instructions)", recording_.output, with_separators(instruction_total(profile))));
    return ledger->status.reached_limit ? 0 : wait_status.value_or(0);
  }

 private:
  // Returns QEMU's wait status, or nothing if it is time to stop it.
  std::optional<int> watch(Emulator& emulator) {
    const double start = now();
    bool has_hinted = false;
    double next_write = start + recording_.interval_seconds;
    for (bool is_busy = false;; is_busy = collector_.poll()) {
      const double pause = is_busy ? 0 : recording_.trace ? kTracePollSeconds : kPollSeconds;
      if (const std::optional<int> wait_status = emulator.wait(pause)) return wait_status;
      Ledger* ledger = collector_.first_ledger();
      if (settings_.time_limit > 0 && now() - start >= settings_.time_limit) return std::nullopt;
      if (ledger == nullptr || ledger->blocks.size == 0) continue;
      check_images(*ledger, collector_.modules(), collector_.guest_files(), false);
      if (!has_hinted && now() - start > kSecondsToHint) {
        has_hinted = true;
        if (!ledger->status.is_user_mode && !has_any_image_run(*ledger))
          warn("so far, QEMU has run no code of a --guest file");
      }
      if (recording_.interval_seconds > 0 && now() >= next_write) {
        write();
        next_write = now() + recording_.interval_seconds;
      }
    }
  }

  // A system shuts down in order. A program could catch the signal, so it is killed while it rests.
  void stop(Emulator& emulator) {
    const Ledger* ledger = collector_.first_ledger();
    if (ledger != nullptr && ledger->status.is_user_mode) {
      collector_.hold();
      collector_.signal_running(SIGKILL);
    } else if (!collector_.signal_running(SIGTERM)) {
      emulator.send(SIGTERM);
    }
    for (const double start = now(); !emulator.wait(kTracePollSeconds); collector_.poll()) {
      if (now() - start > kSecondsToShutDown) emulator.send(SIGKILL);
    }
  }

  Profile write() {
    Profile profile = collector_.collect();
    profile.commands = {recording_.command};
    profile.labels = recording_.labels();
    if (recording_.trace) profile.timeline.instructions_per_second = settings_.instruction_rate;
    fold_stacks(profile, {.max_depth = recording_.max_depth});
    normalize(profile);
    OutputFile out(recording_.output);
    write_profile(profile, out);
    out.commit();
    return profile;
  }

  const RecordingSettings& recording_;
  const Settings& settings_;
  TemporaryFolder folder_;
  Collector collector_;
};

}  // namespace

int record(const RecordingSettings& recording, const Settings& settings) {
  return Recording(recording, settings).run();
}

}  // namespace tally::guest
