#include "qemu/follow/activations.h"

#include <algorithm>
#include <utility>

namespace tally::guest {
namespace {

// A transfer that fits nothing must not cost the whole depth of a runaway stack.
constexpr size_t kMaxSearchedFrames = 1 << 14;
constexpr int kMaxSearchedHandlers = 16;
// A stack pointer lies near where its activation was suspended. Tasks that have ended may lie between the two.
constexpr int kNeighboursBelow = 16;
constexpr int kNeighboursAbove = 8;
// The largest frame that a Cortex-M CPU takes off the stack as a handler returns.
constexpr u64 kLargestExceptionFrame = 212;
constexpr u32 kMaxTasksOnOneStack = 256;

enum class Reach : u8 { no, possible, certain };

// Whether the block that was interrupted was on its way to `to`.
Reach reach_of(const Interruption& interruption, const OpenFrame& top, const Location& to) {
  const Instruction& last = interruption.from->last;
  if (last.falls_through_to(to.address)) return Reach::certain;
  if (last.flow == Flow::system_call) return to.address == last.address ? Reach::certain : Reach::no;  // a restart
  if (!last.indirect) return interruption.from->can_reach(to.address) ? Reach::certain : Reach::no;
  if (last.flow == Flow::call) return to.may_start_function() ? Reach::possible : Reach::no;
  if (to.address == top.return_address) return Reach::certain;
  const bool is_plain_return = last.flow == Flow::ret && !interruption.had_moved && top.return_address != kNoAddress;
  return is_plain_return && to.is_entry ? Reach::no : Reach::possible;
}

Fit fit_of(const Interruption& interruption, const OpenFrame& top, const Location& to, u64 sp) {
  const Reach reach = reach_of(interruption, top, to);
  if (reach == Reach::no) return Fit::none;
  const Block& from = *interruption.from;
  if (sp == interruption.sp + from.stack_change(to.address) - from.stack.change) {
    return reach == Reach::certain ? Fit::exact : Fit::close;
  }
  if (!interruption.is_sp_known && sp >= interruption.sp && sp <= top.sp) return Fit::close;
  return !interruption.is_sp_known && reach == Reach::certain ? Fit::loose : Fit::none;
}

// Goes outwards through the frames, for a call that returns to `to` or a function that goes on there.
Resumption fit_in_frames(Activation& activation, const Location& to, u64 sp) {
  const CallStack& frames = activation.frames;
  if (sp > activation.stack_top && !activation.has_other_stack) return {};
  Fit best = Fit::none;
  size_t best_depth = 0;
  u64 lowest = activation.sp;  // of the frame that is being looked at
  bool is_innermost = true;
  for (size_t depth = frames.depth(); depth > 0 && frames.depth() - depth < kMaxSearchedFrames; depth--) {
    const OpenFrame& frame = frames[depth - 1];
    const bool starts_run = frame.tail_calls == 0;
    if (starts_run && frame.return_address == to.address && frame.sp == sp) {
      return {&activation, Fit::exact, depth - 1, std::nullopt, frame.site};
    }
    const bool holds_sp = sp >= lowest && (sp < frame.sp || (sp == frame.sp && to.function != nullptr));
    if (holds_sp && !to.is_entry && !to.is_vector && frame.function->may_hold(to)) {
      const Fit fit = sp == lowest || is_innermost ? Fit::close : Fit::loose;
      if (fit > best) best_depth = depth;
      best = std::max(best, fit);
    }
    if (!starts_run) continue;
    lowest = frame.sp;
    is_innermost = false;
    if (lowest > sp && !activation.has_other_stack) break;
  }
  return {&activation, best, best_depth};
}

}  // namespace

Activation& Activations::add(Context& context, Activation::Kind kind, u64 sp) {
  Activation& activation = all_.emplace_back(file_, context, kind, sp);
  activation.in_list = std::prev(all_.end());
  return activation;
}

Activation& Activations::add_task(const Function& entry, u64 sp) {
  // The task that began here before has ended, since its stack is being used again.
  const auto had_stack = [&](const Activation& old) {
    return old.kind == Activation::Kind::task && old.stack_top == sp;
  };
  if (Activation* old = first_near(sp, had_stack)) close(*old);

  const auto has_used_this_place = [&](const Activation& old) {
    return !old.is_handler() && sp <= old.sp && old.measured_from - sp < old.frames.context().row().stack_bytes;
  };
  if (Activation* old = first_near(sp, has_used_this_place)) old->has_lost_stack = true;

  const bool is_user_mode = file_.status().is_user_mode;
  if (!is_user_mode && ++tasks_by_stack_[sp] > kMaxTasksOnOneStack) file_.note(kRestartedTask);
  const ThreadKind kind = is_user_mode ? ThreadKind::fiber : ThreadKind::task;
  if (++tasks_ <= file_.request().numbers.max_contexts) {
    return add(add_context({kind, entry.index, tasks_}, false), Activation::Kind::task, sp);
  }
  file_.note(kTooManyContexts);
  if (other_tasks_ == nullptr) other_tasks_ = &add_context({kind, kNone, 0}, true);
  return add(*other_tasks_, Activation::Kind::task, sp);
}

void Activations::close(Activation& activation) {
  close_handlers(activation);
  if (activation.interrupted != nullptr) activation.interrupted->handler = nullptr;
  unindex(activation);
  activation.frames.close();
  all_.erase(activation.in_list);
}

// A handler may still be running on the CPU that the activation has moved away from.
void Activations::close_handlers(Activation& activation) {
  Activation* top = &activation;
  while (top->handler != nullptr && top->handler->core == nullptr) top = top->handler;
  if (top->handler != nullptr) std::exchange(top->handler, nullptr)->interrupted = nullptr;
  while (top != &activation) close(*std::exchange(top, top->interrupted));
}

void Activations::link(Activation& interrupted, Activation& handler) {
  close_handlers(interrupted);
  interrupted.handler = &handler;
  handler.interrupted = &interrupted;
}

void Activations::unindex(Activation& activation) {
  if (activation.in_index) suspended_.erase(*std::exchange(activation.in_index, std::nullopt));
}

// Of those with the same stack pointer, the one that was suspended last comes first.
template <typename Predicate>
Activation* Activations::first_near(u64 sp, Predicate matches) const {
  const auto middle = suspended_.upper_bound(sp);
  auto below = middle;
  for (int i = 0; i < kNeighboursBelow && below != suspended_.begin(); i++) {
    if (matches(*(--below)->second)) return below->second;
  }
  auto above = middle;
  for (int i = 0; i < kNeighboursAbove && above != suspended_.end(); i++, ++above) {
    if (matches(*above->second)) return above->second;
  }
  return nullptr;
}

Resumption Activations::fit(Activation& activation, const Location& to, u64 sp) {
  if (activation.interruptions.empty()) return fit_in_frames(activation, to, sp);
  Resumption best;
  for (size_t i = activation.interruptions.size(); i-- > 0 && best.fit != Fit::exact;) {
    const Interruption& interruption = activation.interruptions[i];
    const Fit fit = fit_of(interruption, activation.frames[interruption.depth - 1], to, sp);
    if (fit > best.fit) best = {&activation, fit, interruption.depth, i};
  }
  if (best.fit >= Fit::close) return best;
  const Resumption in_frames = fit_in_frames(activation, to, sp);
  return in_frames.fit > best.fit ? in_frames : best;
}

Resumption Activations::find(const Location& to, u64 sp, Activation* likely) const {
  Resumption best;
  const auto is_exact = [&](Activation& activation) {
    const Resumption found = fit(activation, to, sp);
    // Several activations may have been interrupted at one instruction. Then the nearest above `sp` is the one.
    const auto distance = [&](const Resumption& candidate) { return candidate.activation->sp - sp; };
    const bool is_nearer = found.fit == Fit::loose && best.fit == Fit::loose && distance(found) < distance(best);
    if (found.fit > best.fit || is_nearer) best = found;
    return best.fit == Fit::exact;
  };
  for (int i = 0; likely != nullptr && i < kMaxSearchedHandlers; likely = likely->interrupted, i++) {
    if (i > 0 && likely->core != nullptr) break;  // another CPU has resumed it
    if (is_exact(*likely) || (best.fit == Fit::close && !likely->has_other_stack)) return best;
  }
  first_near(sp, is_exact);
  return best;
}

Activation* Activations::interrupted_at(u64 sp) const {
  return first_near(sp, [&](const Activation& activation) {
    return !activation.interruptions.empty() && activation.interruptions.back().sp == sp;
  });
}

Activation* Activations::interrupted_above(u64 sp, u64 least, u64 most) const {
  return first_near(sp, [&](const Activation& activation) {
    if (activation.interruptions.empty() || activation.is_handler()) return false;
    const u64 distance = activation.interruptions.back().sp - sp;
    return distance >= least && distance <= most;
  });
}

Activation* Activations::switched_out_at(u64 sp) const {
  return first_near(sp, [&](const Activation& activation) {
    const std::vector<Interruption>& interruptions = activation.interruptions;
    const bool was_interrupted = !interruptions.empty() && interruptions.back().depth >= activation.frames.depth();
    const bool is_task = activation.kind == Activation::Kind::task || activation.kind == Activation::Kind::startup;
    return is_task && !was_interrupted && sp >= activation.sp && sp <= activation.frames.top().sp;
  });
}

Activation* Activations::diverted_to(const Location& to, u64 sp, u64 registers, u64 reach) const {
  return first_near(sp, [&](const Activation& activation) {
    if (activation.interruptions.empty() || activation.is_handler()) return false;
    const Interruption& last = activation.interruptions.back();
    const u64 distance = last.sp + last.from->stack.change_if_taken - sp;
    if (distance == 0 && sp != activation.stack_top && !to.has_started_task) return true;
    if (last.registers != registers) return false;
    if (last.diverted_to && sp - *last.diverted_to <= kLargestExceptionFrame) return true;
    if (registers != activation.first_registers) return distance <= reach;
    // A new task has the same registers as one that has not touched its own. Its stack may begin just below, or be the
    // very stack of a task that has ended.
    return distance <= reach / 3 && sp != activation.stack_top && !to.has_started_task;
  });
}

}  // namespace tally::guest
