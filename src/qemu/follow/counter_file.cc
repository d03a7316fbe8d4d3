#include "qemu/follow/counter_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/support/temporary.h"

namespace tally::guest {
namespace {

constexpr int kFailureStatus = 125;
constexpr useconds_t kBriefly = 200;

template <typename Row, u32 kCapacity>
void copy_table(Table<Row, kCapacity>& from, Table<Row, kCapacity>& to) {
  std::memcpy(static_cast<void*>(to.rows), from.rows, from.used().size_bytes());
  to.size = from.size.load();
}

void clear_rows(Counters& counters) {
  for (BlockRow& block : counters.blocks.used()) block.count = 0;
  for (EdgeRow& edge : counters.edges.used()) edge.count = 0;
  for (ContextRow& context : counters.contexts.used()) context.figures = {};
  for (NodeRow& node : counters.nodes.used()) {
    node.earlier_calls = std::min<u64>(node.earlier_calls + node.calls, 3);
    node.self = node.calls = 0;
  }
  for (CpuRow& cpu : counters.cpus.used()) cpu.attributed_until = cpu.masked_since = cpu.clock;
}

void copy_without_counts(Counters& from, Counters& to) {
  to.status.is_counting = from.status.is_counting;
  to.status.is_user_mode = from.status.is_user_mode;
  to.status.is_child = true;
  to.status.parent = from.status.process;
  to.status.architecture = from.status.architecture;
  to.status.count_banks = from.status.count_banks;
  to.status.shared_progress = from.status.shared_progress;
  to.status.progress_owner = from.status.progress_owner;
  copy_table(from.images, to.images);
  copy_table(from.functions, to.functions);
  copy_table(from.instructions, to.instructions);
  copy_table(from.blocks, to.blocks);
  copy_table(from.edges, to.edges);
  copy_table(from.transfers, to.transfers);
  copy_table(from.nodes, to.nodes);
  copy_table(from.contexts, to.contexts);
  copy_table(from.tracks, to.tracks);
  copy_table(from.cpus, to.cpus);
  clear_rows(to);
  for (ContextRow& context : to.contexts.used()) context.open_node = kNone;
  for (CpuRow& cpu : to.cpus.used()) {
    cpu.progress = kNoBlock;
    cpu.node = cpu.track = kNone;
    cpu.is_still = true;
  }
}

}  // namespace

CounterFile::CounterFile(std::string folder)
    : folder_(std::move(folder)), request_(read_request(folder_)), counters_(map_counters(create())) {
  status().is_counting = request_.from.empty();
  status().progress_owner = kNone;
  publish();
}

// No descriptor stays open, since a guest in user mode could close it.
Descriptor CounterFile::create() {
  unpublished_path_ = folder_ + "/XXXXXX";
  Descriptor file(mkostemp(unpublished_path_.data(), O_CLOEXEC));
  if (!file && errno == ENOENT) file = unnamed_temporary_file();  // this process has outlived tally
  if (!file || ftruncate(file.get(), sizeof(Counters)) != 0) fail_with_errno("cannot write counters to " + folder_);
  return file;
}

void CounterFile::publish() {
  status().process = getpid();
  const std::string path = unpublished_path_ + std::string(kCountersSuffix);
  if (std::rename(unpublished_path_.c_str(), path.c_str()) != 0) status().events_unwanted = true;
}

void CounterFile::sleep_briefly() {
  usleep(kBriefly);
  if (kill(request_.numbers.recorder, 0) != 0 && errno == ESRCH) status().events_unwanted = true;
}

void CounterFile::yield() {
  mutex_.unlock();
  sleep_briefly();
  mutex_.lock();
}

void CounterFile::add_event(u32 track, Event event) {
  if (!status().is_counting) return;
  const Lock guard = lock();
  EventRing& ring = counters_->ring;
  const u64 written = ring.written.load(std::memory_order_relaxed);
  while (ring_room_ == 0) {
    if (status().events_unwanted) return;
    ring_room_ = EventRing::kSize - (written - ring.read.load(std::memory_order_acquire));
    if (ring_room_ == 0) sleep_briefly();
  }
  ring_room_--;
  ring.events[written % EventRing::kSize] = {track, event};
  ring.written.store(written + 1, std::memory_order_release);
}

void CounterFile::wait_while_paused(CpuRow& cpu) {
  while (status().pause && kill(request_.numbers.recorder, 0) == 0) {
    cpu.is_still = true;
    sleep_briefly();
    cpu.is_still = false;
  }
}

void CounterFile::clear_counts() {
  clear_rows(*counters_);
  for (u32 bank = 0; bank < status().count_banks; bank++) {
    std::fill_n(counters_->transfer_counts[bank], counters_->transfers.size.load(), 0);
  }
}

void CounterFile::end_run() {
  status().reached_limit = status().ended = true;
  if (status().is_user_mode) _exit(0);
  kill(getpid(), SIGTERM);  // lets QEMU flush its disks
}

void CounterFile::give_up(const char* message) {
  std::snprintf(status().failure, sizeof status().failure, "%s", message);
  status().failed = true;
  _exit(kFailureStatus);
}

// The copy is made before the fork, while the lock keeps the parent's other threads from adding rows.
void CounterFile::before_fork() {
  mutex_.lock();
  child_file_ = create();
  Counters* copy = map_counters(child_file_);
  copy_without_counts(*counters_, *copy);
  munmap(copy, sizeof *copy);
}

void CounterFile::after_fork(bool in_child) {
  const Descriptor file = std::move(child_file_);
  if (!in_child) return mutex_.unlock();
  new (&mutex_) std::recursive_mutex;  // its owner was a thread of the parent
  map_counters(file, counters_);
  ring_room_ = 0;
  publish();
}

}  // namespace tally::guest
