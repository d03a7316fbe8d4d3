#include "qemu/record/process_watcher.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <filesystem>

#include "base/support/error.h"

namespace tally::guest {

GuestProcess::~GuestProcess() {
  status().pause = false;
  status().events_unwanted = true;
  munmap(counters_, sizeof(Counters));
}

Frame GuestProcess::place_of(ImageAddress address) {
  if (address.image == kNone) return kLostFrames;
  if (modules_by_image_.size() <= address.image) modules_by_image_.resize(address.image + 1, kNoModule);
  ModuleId& id = modules_by_image_[address.image];
  if (id == kNoModule) id = modules_.add(counters_->images.rows[address.image].path);
  return {id, address.address};
}

void ProcessWatcher::poll() {
  for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() != kCountersSuffix) continue;
    const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    unlink(path.c_str());
    bool is_child = false;
    if (pread(file.get(), &is_child, sizeof is_child, offsetof(Status, is_child)) < 0) fail_with_errno(path.string());
    is_child ? processes_.emplace_back(file, modules_) : processes_.emplace_front(file, modules_);
  }
  for (const GuestProcess& process : processes_) {
    Status& status = process.status();
    if (status.failed) fail("{}", status.failure);
    // Process ids are reused, so one that is found free is not trusted again.
    if (!status.ended && kill(status.process, 0) != 0) status.ended = true;
  }
}

bool ProcessWatcher::try_pause() {
  bool are_all_still = true;
  for (const GuestProcess& process : processes_) {
    process.status().pause = true;
    for (CpuRow& cpu : process.counters().cpus.used()) {
      cpu.check_at = 0;
      are_all_still &= cpu.is_still || !process.is_running();
    }
  }
  return are_all_still;
}

void ProcessWatcher::resume() {
  for (const GuestProcess& process : processes_) process.status().pause = false;
}

bool ProcessWatcher::signal_running(int signal_number) {
  bool any = false;
  for (const GuestProcess& process : processes_) {
    if (!process.is_running()) continue;
    kill(process.status().process, signal_number);
    process.status().ended = signal_number == SIGKILL;
    any = true;
  }
  return any;
}

}  // namespace tally::guest
