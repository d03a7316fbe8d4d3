#include "qemu/follow/core.h"

#include <unistd.h>

#include <algorithm>

namespace tally::guest {
namespace {

// A stack pointer that is this far below all that a task has used so far is taken to be on another stack.
constexpr u64 kStackMargin = 64;

}  // namespace

Core::Core(Guest& shared, u32 own_number, std::unique_ptr<TrapModel> own_model)
    : row(shared.file.append(shared.file.counters().cpus, {.progress = kNoBlock, .node = kNone, .track = kNone})),
      counts(shared.take_count_bank()),
      nodes(shared.file.counters().nodes.rows),
      guest(shared),
      number(own_number),
      model(std::move(own_model)) {
  guest.add_core(*this);
}

// The row keeps the frames that were open, and the block that ended the thread.
Core::~Core() {
  const CounterFile::Lock guard = guest.file.lock();
  if (running != nullptr) running->core = nullptr;
  if (counts != nullptr) guest.return_count_bank(counts);
  guest.remove_core(*this);
}

// While the stack pointer has moved, the floor keeps every call and return from using the transfer caches.
void Core::finish_update() {
  row.node = frames().top().node;
  stack_floor = running->has_moved ? ~u64{0} : 0;
  for (const Activation* user = running; user != nullptr; user = user->shares_stack ? user->interrupted : nullptr) {
    const u64 used = std::min(user->frames.context().row().stack_bytes, user->measured_from);
    if (user->is_measured) stack_floor = std::max(stack_floor, user->measured_from - used);
  }
}

void Core::suspend() {
  if (running == nullptr) return;
  if (!running->has_moved) running->sp = sp;
  running->frames.suspend();
  running->core = nullptr;
  guest.activations.index(*std::exchange(running, nullptr));
}

void Core::close_running() {
  running->core = nullptr;
  guest.activations.close(*std::exchange(running, nullptr));
}

void Core::run(Activation& activation) {
  if (running == &activation) return;
  suspend();
  guest.activations.unindex(activation);
  running = &activation;
  activation.core = this;
  activation.frames.resume(row);
  if (activation.is_handler() || activation.kind == Activation::Kind::scheduler) return;

  ContextRow& task = context();
  const bool has_migrated = task.cpu != number && activation.frames.depth() > 0;
  if (last_task_ != &activation.frames.context() || has_migrated) task.figures.switches++;
  last_task_ = &activation.frames.context();
  if (activation.kind != Activation::Kind::task) return;
  task.figures.migrations += has_migrated ? 1 : 0;
  task.cpu = number;
}

void Core::start(Activation& activation, Location& entry, u32 edge) {
  run(activation);
  const Function& function = guest.code.function_of(entry);
  frames().call({&function, kNoSite, entry.is_entry}, kNoAddress, sp);
  if (edge == kNone) guest.code.count_edge(guest.code.entry_edge(entry));
}

void Core::start_up(Location& entry) {
  if (own_context_ == nullptr) {
    const u64 id = guest.file.status().is_user_mode ? gettid() : 0;
    own_context_ = &guest.activations.add_context({ThreadKind::thread, kNone, id, number}, false);
  }
  start(guest.activations.add(*own_context_, Activation::Kind::startup, sp), entry);
  running->first_registers = model->hash_callee_saved();
}

void Core::start_task(Location& entry, u32 edge) {
  entry.has_started_task = true;
  // A task that starts afresh on its own stack, as when it drops its privileges, stays the same task.
  if (running != nullptr && running->kind == Activation::Kind::task &&
      running->stack_top - sp + kStackMargin <= 2 * kStackMargin) {
    running->interruptions.clear();
    running->has_moved = false;
    running->is_measured = true;
    running->stack_top = running->measured_from = std::max(running->stack_top, sp);
    if (context().function != kNone) context().function = guest.code.function_of(entry).index;
    frames().pop_to(0);
    return start(*running, entry, edge);
  }
  suspend();
  start(guest.activations.add_task(guest.code.function_of(entry), sp), entry, edge);
  running->first_registers = model->hash_callee_saved();
}

void Core::start_child(const Fork& fork, Location& return_point) {
  const u64 shift = sp - fork.sp;
  suspend();
  run(guest.activations.add_task(guest.code.function_of(return_point), fork.frames.front().sp + shift));
  frames().inherit(fork.frames, shift);
  running->first_registers = model->hash_callee_saved();
  note_stack_use(*running, sp);
}

void Core::enter_scheduler(const Function& function, bool is_call) {
  // A handler that has a task under it may yet be resumed. It ends when that task runs again.
  if (running != nullptr && running->is_handler()) {
    const Activation* below = running->interrupted;
    if (below == nullptr || below->kind != Activation::Kind::task) close_running();
  }
  if (scheduler_ == nullptr) {
    Context& context = guest.activations.add_context({ThreadKind::thread, function.index, 0, number}, false);
    scheduler_ = &guest.activations.add(context, Activation::Kind::scheduler, sp);
    scheduler_->has_other_stack = true;
    scheduler_->is_measured = false;
  }
  run(*scheduler_);
  guest.activations.close_handlers(*scheduler_);
  scheduler_->interruptions.clear();
  scheduler_->has_moved = false;
  frames().pop_to(0);
  frames().call({&function, kNoSite, is_call}, kNoAddress, sp);
}

Block* Core::resume(const Resumption& resumption) {
  Activation& activation = *resumption.activation;
  run(activation);
  guest.activations.close_handlers(activation);
  frames().pop_to(resumption.depth);
  if (resumption.return_edge != kNoSite) guest.code.count_edge(resumption.return_edge);

  std::vector<Interruption>& interruptions = activation.interruptions;
  activation.has_moved = false;
  Block* hidden = nullptr;
  if (resumption.interruption) {
    const Interruption& interruption = interruptions[*resumption.interruption];
    hidden = interruption.from;
    const bool has_moved_unseen = hidden->stack.write == StackWrite::replaced && sp != interruption.sp;
    activation.has_moved = interruption.had_moved || has_moved_unseen;
  }
  while (!interruptions.empty() && interruptions.back().depth >= resumption.depth) interruptions.pop_back();
  if (!activation.has_moved && !activation.is_handler()) measure_on_current_stack();
  return hidden;
}

Resumption Core::find_resumption(const Location& to, Activation* likely) {
  if (running != nullptr && !running->has_moved) running->sp = sp;
  if (likely != nullptr && likely->core != nullptr && likely->core != this) likely = nullptr;
  const Resumption found = guest.activations.find(to, sp, likely);
  if (found.fit >= Fit::close || guest.cores().size() == 1 || guest.file.status().is_user_mode) return found;
  return free_from_other_core(to) ? guest.activations.find(to, sp, nullptr) : found;
}

// A kernel lets other CPUs have a task as soon as its registers are saved. The CPU that has saved them is then still in
// the switch routine, and would not suspend the task until it resumes another. Returns whether anything has changed.
bool Core::free_from_other_core(const Location& to) {
  const auto holds_sp = [&](const Core* other) {
    const Activation* left = other->running;
    if (other == this || left == nullptr || left->kind == Activation::Kind::scheduler) return false;
    return sp >= (left->has_moved ? left->sp : other->sp) && sp <= left->stack_top;
  };
  const auto found = std::ranges::find_if(guest.cores(), holds_sp);
  if (found == guest.cores().end()) return false;
  Core& other = **found;
  if (guest.file.is_parallel()) {
    constexpr int kMaxWaits = 5000;
    for (int i = 0; i < kMaxWaits && holds_sp(&other); i++) guest.file.yield();
    return true;
  }
  // The other CPU will not go on before this one's turn is over.
  Activation& left = *other.running;
  if (!left.has_moved) left.sp = other.sp;
  if (Activations::fit(left, to, sp).fit < Fit::close) return false;
  other.attribute();
  const Function& switch_routine = *left.frames.top().function;
  other.suspend();
  other.enter_scheduler(switch_routine, false);
  other.running->has_moved = true;
  other.finish_update();
  return true;
}

void Core::move_stack_pointer(const Block& block, u64 next, u64 new_sp) {
  Activation& activation = *running;
  const StackEffect& effect = block.stack;
  const u64 old_sp = std::exchange(sp, new_sp);
  if (!activation.has_moved && old_sp + effect.lowest < stack_floor) note_stack_use(activation, old_sp + effect.lowest);
  if (effect.write == StackWrite::fixed || new_sp == old_sp + block.stack_change(next)) return;

  // What looks like alloca or an epilogue is something else if it leaves the innermost frame.
  const u64 frame_end = frames().top().sp;
  const bool is_leaving = block.last.indirect && block.last.flow != Flow::call;
  const bool stays_in_frame = is_leaving ? new_sp == frame_end : new_sp <= frame_end;
  if (effect.write == StackWrite::computed && stays_in_frame) {
    if (!activation.has_moved) note_stack_use(activation, new_sp);
    return;
  }
  if (!std::exchange(activation.has_moved, true)) activation.sp = old_sp + effect.before_write;
  const bool has_used_stack = activation.sp < activation.stack_top || frames().has_open_calls();
  if (activation.kind == Activation::Kind::startup && !has_used_stack) accept_move();
}

void Core::accept_move() {
  Activation& activation = *running;
  activation.has_moved = false;
  if (activation.kind == Activation::Kind::startup && !frames().has_open_calls()) {
    activation.stack_top = activation.measured_from = sp;
    return frames().move_to_stack(sp);
  }
  measure_on_current_stack();
  if (activation.is_handler()) {
    activation.shares_stack = activation.interrupted != nullptr && is_on_stack_of(*activation.interrupted);
  }
  note_stack_use(activation, sp);
}

// Whether a handler has gone on below the registers that it has saved on the stack of what it interrupted.
bool Core::is_on_stack_of(const Activation& interrupted) const {
  const u64 distance = interrupted.sp - sp;
  const u64 largest_context = model->convention().largest_context;
  const bool is_in_used_part =
      interrupted.measured_from - sp <= interrupted.frames.context().row().stack_bytes + kStackMargin;
  return distance <= (is_in_used_part ? largest_context : largest_context / 3);
}

// A task's figure is for its own stack alone. Start-up code and handlers have none, and are measured wherever they are.
void Core::measure_on_current_stack() {
  Activation& activation = *running;
  if (activation.kind == Activation::Kind::scheduler) return;
  activation.is_measured = activation.measured_from - sp <= context().stack_bytes + kStackMargin;
  if (activation.is_measured) return;
  activation.has_other_stack = true;
  if (activation.kind == Activation::Kind::task) return;
  activation.measured_from = sp;
  activation.is_measured = true;
}

void Core::note_stack_use(Activation& activation, u64 lowest) {
  for (Activation* user = &activation; user != nullptr; user = user->shares_stack ? user->interrupted : nullptr) {
    u64& bytes = user->frames.context().row().stack_bytes;
    if (user->is_measured && lowest <= user->measured_from) bytes = std::max(bytes, user->measured_from - lowest);
  }
}

}  // namespace tally::guest
