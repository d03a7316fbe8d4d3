#include "qemu/follow/guest.h"

#include <unistd.h>

#include <algorithm>

#include "qemu/follow/core.h"

namespace tally::guest {
namespace {

constexpr u64 kNever = ~u64{0};

}  // namespace

void Guest::remove_core(Core& core) {
  instructions_of_removed_cores_ += core.row.clock;
  std::erase(cores_, &core);
}

u64* Guest::take_count_bank() {
  if (!free_banks_.empty()) {
    u64* bank = free_banks_.back();
    free_banks_.pop_back();
    return bank;
  }
  u32& used = file.status().count_banks;
  if (!file.is_parallel() && used > 0) return file.counters().transfer_counts[0];
  return used < kCountBanks ? file.counters().transfer_counts[used++] : nullptr;
}

u64 Guest::instructions_run() const {
  u64 total = instructions_of_removed_cores_;
  for (const Core* core : cores_) total += core->row.clock;
  return total;
}

u64 Guest::instructions_left() const {
  const u64 limit = file.request().numbers.instruction_limit;
  if (limit == 0 || !file.status().is_counting) return kNever;
  return limit - std::min(limit, instructions_run() - instructions_before_counting_);
}

// Each CPU gets an equal share of what is left, so together they cannot pass the limit unnoticed.
void Guest::schedule_checks() {
  const u64 left = instructions_left();
  for (Core* core : cores_) {
    const bool must_stop = core->counts == nullptr || file.status().pause;
    core->row.check_at = must_stop ? 0 : left == kNever ? kNever : core->row.clock + left / cores_.size();
  }
}

void Guest::start_counting() {
  if (file.is_parallel()) {
    constexpr useconds_t kTimeToReachTheLock = 20'000;
    for (Core* core : cores_) core->row.check_at = 0;
    usleep(kTimeToReachTheLock);
  }
  file.clear_counts();
  file.status().is_counting = true;
  instructions_before_counting_ = instructions_run();
  for (Activation& activation : activations.all()) activation.frames.restart_counting();
  schedule_checks();
}

void Guest::restart_in_child(Core& survivor) {
  for (Core* core : std::vector(cores_)) {
    if (core != &survivor) remove_core(*core);
  }
  for (Activation& activation : activations.all()) {
    ContextRow& context = activation.frames.context().row();
    const bool is_fiber = context.kind == ThreadKind::fiber;
    if (!is_fiber && context.cpu != survivor.number) continue;
    activation.frames.restart_counting();
  }
  for (ContextRow& context : file.counters().contexts.used()) {
    if (context.kind != ThreadKind::fiber) context.id = gettid();
  }
}

void Guest::end_quietly() {
  has_ended_ = file.status().ended = file.status().has_exited = true;
  for (Core* core : cores_) core->row.check_at = 0;
}

// The blocks that are running lie past the limit.
void Guest::end_run() {
  has_ended_ = true;
  file.status().progress_owner = kNone;
  for (Core* core : cores_) {
    core->row.check_at = 0;
    core->row.progress = kNoBlock;
    core->row.is_still = true;
  }
  file.end_run();
}

}  // namespace tally::guest
