#include "qemu/plugin/book.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/support/temporary.h"

namespace tally::guest {
namespace {

constexpr int kFailureStatus = 125;
constexpr useconds_t kPause = 200;

template <typename Row, u32 kCapacity, typename Reset>
void copy_table(Table<Row, kCapacity>& from, Table<Row, kCapacity>& to, Reset reset) {
  std::memcpy(static_cast<void*>(to.rows), from.rows, from.used().size_bytes());
  to.size = from.size.load();
  for (Row& row : to.used()) reset(row);
}

void copy_without_counts(Ledger& from, Ledger& to) {
  const auto keep = [](auto& /*row*/) {};
  to.status.is_user_mode = from.status.is_user_mode;
  to.status.is_child = true;
  to.status.architecture = from.status.architecture;
  copy_table(from.images, to.images, keep);
  copy_table(from.functions, to.functions, keep);
  copy_table(from.steps, to.steps, keep);
  copy_table(from.lanes, to.lanes, keep);
  copy_table(from.blocks, to.blocks, [](BlockRow& row) {
    row.count = 0;
    for (Shortcut& shortcut : row.shortcuts) shortcut.count = 0;
  });
  copy_table(from.edges, to.edges, [](EdgeRow& row) { row.count = 0; });
  copy_table(from.shortcuts, to.shortcuts, [](Shortcut& row) { row.count = 0; });
  copy_table(from.nodes, to.nodes, [](NodeRow& row) { row.self = row.calls = 0; });
  copy_table(from.contexts, to.contexts, [](ContextRow& row) { row = {row.kind, row.function, row.id}; });
  copy_table(from.cpus, to.cpus, [](CpuRow& row) {
    row.progress = kNoBlock;
    row.node = row.lane = kNone;
    row.resting = true;
  });
}

}  // namespace

Book::Book(std::string folder)
    : folder_(std::move(folder)), request_(read_request(folder_)), ledger_(map_ledger(new_ledger_file())) {
  publish();
}

// No descriptor stays open, since a guest in user mode could close it.
Descriptor Book::new_ledger_file() {
  draft_path_ = folder_ + "/XXXXXX";
  Descriptor file(mkostemp(draft_path_.data(), O_CLOEXEC));
  if (!file && errno == ENOENT) file = unnamed_temporary_file();  // this process has outlived tally
  if (!file || ftruncate(file.get(), sizeof(Ledger)) != 0) fail_with_errno("cannot write counters to " + folder_);
  return file;
}

void Book::publish() {
  status().process = getpid();
  const std::string path = draft_path_ + std::string(kLedgerSuffix);
  if (std::rename(draft_path_.c_str(), path.c_str()) != 0) status().unwanted = true;
}

void Book::pause() {
  usleep(kPause);
  if (kill(request_.numbers.recorder, 0) != 0 && errno == ESRCH) status().unwanted = true;
}

void Book::add_event(u32 lane, Event event) {
  const auto guard = lock();
  EventRing& ring = ledger_->ring;
  const u64 written = ring.written.load(std::memory_order_relaxed);
  while (ring_room_ == 0) {
    if (status().unwanted) return;
    ring_room_ = EventRing::kSize - (written - ring.read.load(std::memory_order_acquire));
    if (ring_room_ == 0) pause();
  }
  ring_room_--;
  ring.events[written % EventRing::kSize] = {lane, event};
  ring.written.store(written + 1, std::memory_order_release);
}

void Book::wait_while_held(CpuRow& cpu) {
  while (status().hold && kill(request_.numbers.recorder, 0) == 0) {
    cpu.resting = true;
    pause();
    cpu.resting = false;
  }
}

void Book::end_run() {
  status().reached_limit = status().ended = true;
  if (status().is_user_mode) _exit(0);
  kill(getpid(), SIGTERM);  // lets QEMU flush its disks
}

void Book::give_up(const char* message) {
  std::snprintf(status().failure, sizeof status().failure, "%s", message);
  status().failed = true;
  _exit(kFailureStatus);
}

// The copy is made before the fork, while the lock keeps the parent's other threads from adding rows.
void Book::before_fork() {
  mutex_.lock();
  child_file_ = new_ledger_file();
  Ledger* copy = map_ledger(child_file_);
  copy_without_counts(*ledger_, *copy);
  munmap(copy, sizeof *copy);
}

void Book::after_fork(bool in_child) {
  const Descriptor file = std::move(child_file_);
  if (!in_child) return mutex_.unlock();
  new (&mutex_) std::recursive_mutex;  // its owner was a thread of the parent
  map_ledger(file, ledger_);
  ring_room_ = 0;
  publish();
}

}  // namespace tally::guest
