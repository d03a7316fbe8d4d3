#include "qemu/follow/calls.h"

#include <utility>

namespace tally::guest {
namespace {

constexpr size_t kMaxSearchedFrames = 1 << 10;

}  // namespace

void CallFollower::follow(Block& from, Block& next, u64 progress) {
  const Instruction& last = from.last;
  if (last.falls_through_to(next.location->address)) {
    if (from.size > 0) jump(from, next, EdgeKind::fall_through, progress);
  } else if (last.flow == Flow::ret) {
    return_to(from, next, progress);
  } else if (last.flow == Flow::call) {
    call(from, next, progress);
  } else if (last.indirect) {
    jump_indirectly(from, next, progress);
  } else if (last.flow == Flow::jump) {
    jump(from, next, EdgeKind::jump, progress);
  }
}

FrameEntry CallFollower::entry_for(Location& location, u32 site, bool by_pointer) {
  const Function& function = code_.function_of(location);
  return {&function, site, location.is_entry, by_pointer};
}

void CallFollower::reach(Location& location, u32 edge, bool by_pointer) {
  if (!core_.frames().top().function->may_hold(location))
    core_.frames().tail_call(entry_for(location, edge, by_pointer));
}

void CallFollower::jump(Block& from, Block& next, EdgeKind kind, u64 progress) {
  Location& to = *next.location;
  const u32 edge = code_.edge(from, to, kind);
  code_.count_edge(edge);
  const Function& current = *core_.frames().top().function;
  if (current.may_hold(to)) {
    // Code with no symbol is in whichever frame runs it, so a jump into a known function is not always within one.
    const bool is_local = to.function == nullptr || to.function == from.location->function;
    const Transfer::Kind how = is_local ? Transfer::Kind::stay : Transfer::Kind::tail_call;
    const bool may_be_switch = from.last.indirect && core_.running->has_moved;
    if (!may_be_switch)
      code_.cache(from, progress, next, edge, {.entry = {to.function, edge, to.is_entry}, .kind = how});
    return;
  }
  if (enter_scheduler(next)) return;
  if (core_.running->has_moved && starts_task(from, next)) return core_.start_task(to, edge);

  FrameEntry entry = entry_for(to, edge, from.last.indirect && kind == EdgeKind::jump);
  // The header of a PLT, which is reached from the other stubs, leads to the dynamic linker.
  entry.is_resolver = current.is_stub && !to.is_in_stub && code_.is_plt_header(from);
  core_.frames().tail_call(entry);
  if (is_scheduler(next)) return;
  code_.cache(from, progress, next, edge, {.entry = entry, .kind = Transfer::Kind::tail_call});
}

void CallFollower::call(Block& from, Block& next, u64 progress) {
  Location& to = *next.location;
  const u32 edge = code_.edge(from, to, EdgeKind::call);
  code_.count_edge(edge);
  // Calls also serve as long jumps, and to read the program counter.
  if (!to.is_entry && (to.function == core_.frames().top().function || to.address == from.last.end())) return;

  if (core_.running->has_moved && !finish_switch_early(true)) {
    if (starts_task(from, next)) return core_.start_task(to, edge);
    if (has_allocated_on_stack(from)) core_.note_stack_use(*core_.running, core_.sp);
    core_.accept_move();
  }
  const FrameEntry entry = entry_for(to, from.return_edge, from.last.indirect);
  if (to.may_fork) {
    const std::span<const OpenFrame> open = core_.frames().all();
    core_.guest.activations.note_fork(from.last.end(), {{open.begin(), open.end()}, core_.sp});
  }
  core_.frames().call(entry, from.last.end(), core_.sp);
  if (!to.is_entry || to.may_fork) return;
  code_.cache(from, progress, next, edge,
              {.return_address = from.last.end(), .entry = entry, .kind = Transfer::Kind::call});
}

// alloca often ends in `mov sp, r3`, and so does a move to another stack. Either is undone from the frame pointer.
bool CallFollower::has_allocated_on_stack(Block& calling) {
  const Activation& running = *core_.running;
  const bool is_trap_entry = running.is_handler() && !running.frames.has_open_calls();
  return !is_trap_entry && core_.sp < running.sp && code_.after_call(calling).restores_stack &&
         !core_.guest.activations.is_any_suspended_between(core_.sp, running.sp);
}

void CallFollower::jump_indirectly(Block& from, Block& next, u64 progress) {
  const Location& to = *next.location;
  const OpenFrame& top = core_.frames().top();
  const bool may_unwind = !top.function->may_hold(to) && !to.is_entry && !top.gives_way;
  const bool is_return = to.address == top.return_address;
  if (is_return || may_unwind || core_.running->has_moved) return return_to(from, next, progress);
  jump(from, next, EdgeKind::jump, progress);
}

void CallFollower::return_to(Block& from, Block& next, u64 progress) {
  Location& to = *next.location;
  const OpenFrame& top = core_.frames().top();
  const bool is_to_caller = to.address == top.return_address;
  const bool checks_stack = !from.last.returns_with_frame || core_.running->has_moved;
  if (is_to_caller && (top.sp == core_.sp || !checks_stack)) {
    const u32 edge = core_.frames().start_of_run().site;
    const size_t depth = core_.frames().depth() - 1 - top.tail_calls;
    if (core_.frames()[depth - 1].function->may_hold(to)) {
      code_.cache(from, progress, next, edge,
                  {.return_address = to.address, .kind = Transfer::Kind::ret, .checks_stack = checks_stack});
    }
    return return_from_run(to);
  }

  const Resumption found = core_.find_resumption(to, core_.running);
  if (is_to_caller && found.fit != Fit::exact) return return_from_run(to);
  if (found.fit == Fit::none) return leave_for_unknown_place(from, next);
  if (found.return_edge == kNoSite && !found.interruption) code_.count_edge(code_.edge(from, to, EdgeKind::jump));
  resume(found, next);
}

void CallFollower::return_from_run(Location& to) {
  const u32 edge = core_.frames().start_of_run().site;
  code_.count_edge(edge);
  core_.frames().pop_run();
  if (core_.running->has_moved || !core_.running->is_measured) core_.accept_move();
  reach(to, edge);
}

// A return, or a jump like one, that resumes no frame of any activation.
void CallFollower::leave_for_unknown_place(Block& from, Block& next) {
  Location& to = *next.location;
  const bool has_moved = core_.running->has_moved;
  const bool is_return = from.last.flow == Flow::ret && !from.last.returns_with_frame;
  if (!has_moved && is_return && unwind_by_address(to)) return;
  const bool stays = core_.frames().top().function->may_hold(to) && !(has_moved && to.may_start_function());
  if (stays && !is_return) return jump(from, next, EdgeKind::jump, kNoBlock);

  const u32 edge = code_.edge(from, to, EdgeKind::jump);
  code_.count_edge(edge);
  if (enter_scheduler(next)) return;
  if (has_moved && starts_task(from, next)) return core_.start_task(to, edge);
  if (stays) return;
  // A task that began in the middle of a function returns to frames that were never seen.
  const bool began_midway = core_.frames().depth() == 1 && core_.running->began_midway;
  if (has_moved && is_return && !to.may_start_function() && !began_midway) return lose_track(next);
  if (has_moved && is_return) core_.accept_move();
  if (!is_return) return reach(to, edge, true);
  // A return address can be made up, as for a task's exit routine or the stub that calls sigreturn.
  const bool was_called = core_.frames().top().return_address != kNoAddress;
  if (was_called && !to.is_entry) core_.guest.file.note_unknown_transfer(to.in_image);
  core_.frames().replace_run(entry_for(to, kNoSite, false));
}

// For code that does not restore the stack pointer that it was called with.
bool CallFollower::unwind_by_address(Location& to) {
  CallStack& frames = core_.frames();
  const std::vector<Interruption>& interruptions = core_.running->interruptions;
  const size_t bottom = interruptions.empty() ? 0 : interruptions.back().depth;
  for (size_t depth = frames.depth(); depth > bottom && frames.depth() - depth < kMaxSearchedFrames; depth--) {
    if (frames[depth - 1].return_address != to.address) continue;
    frames.pop_to(depth);
    return_from_run(to);
    return true;
  }
  return false;
}

void CallFollower::resume(const Resumption& resumption, Block& next) {
  if (std::exchange(resumption.activation->has_lost_stack, false)) {
    core_.guest.file.note_unknown_transfer(next.location->in_image);
  }
  Block* hidden = core_.resume(resumption);
  hidden != nullptr ? follow(*hidden, next, kNoBlock) : reach(*next.location, resumption.return_edge);
}

// Unless this is the child of a fork, its frames are unknown. It goes on as a task of its own rather than spoil those
// of another.
void CallFollower::lose_track(Block& next) {
  if (const Fork* fork = core_.guest.activations.fork_returning_to(next.location->address)) {
    return core_.start_child(*fork, *next.location);
  }
  core_.guest.file.note_unknown_transfer(next.location->in_image);
  core_.start_task(*next.location);
  core_.running->began_midway = core_.running->has_other_stack = true;
}

bool CallFollower::starts_task(Block& from, Block& next) {
  const Instruction& last = from.last;
  const Activation& running = *core_.running;
  if (!next.location->may_start_function() || core_.sp == 0) return false;
  // A handler moves to the interrupt stack before it calls or jumps to a driver.
  if (running.is_handler()) return last.flow == Flow::ret && !last.returns_with_frame;
  if (running.kind == Activation::Kind::startup && !core_.guest.file.status().is_user_mode) {
    // Start-up code sets up its own stack too, but has nothing on the old one when it does.
    const bool has_open_calls = running.frames.has_open_calls();
    const bool has_used_stack = running.sp < running.stack_top || (has_open_calls && core_.context().stack_bytes > 0);
    if (last.flow == Flow::trap_return ? !has_used_stack : !last.indirect && !has_open_calls) return false;
  }
  if (last.flow == Flow::call) {
    const CodeAhead& after = code_.after_call(from);
    return !after.replaces_stack && !after.restores_stack && (last.indirect || !(after.calls || after.leaves));
  }
  if (last.flow == Flow::ret || last.flow == Flow::trap_return) return true;
  // Switch routines often end by a jump to shared code that restores the registers.
  const CodeAhead& target = code_.ahead_of(next);
  if (!last.indirect) return target.calls && !target.replaces_stack;
  const Activation* owner = core_.guest.activations.switched_out_at(core_.sp);
  return owner == nullptr || core_.sp == owner->stack_top;
}

bool CallFollower::is_scheduler(const Block& block) {
  return block.location->is_entry && !core_.guest.file.status().is_user_mode && code_.ahead_of(block).is_scheduler();
}

bool CallFollower::enter_scheduler(Block& next) {
  const Activation* running = core_.running;
  if (!core_.guest.activations.has_tasks() || !is_scheduler(next)) return false;
  if (running != nullptr) {
    if (running->kind == Activation::Kind::startup || running->frames.top().gives_way) return false;
    // A Cortex-M CPU is in a handler until that returns, even if the kernel idles there.
    if (running->is_handler() && core_.model->convention().handlers_return_like_functions) return false;
    const bool is_other_loop = running->frames[0].function != next.location->function;
    if (running->kind == Activation::Kind::scheduler && is_other_loop) return false;
  }
  core_.enter_scheduler(*next.location->function, true);
  return true;
}

bool CallFollower::finish_switch_early(bool must_share_routine) {
  const Function& routine = *core_.frames().top().function;
  Activation* owner = core_.guest.activations.switched_out_at(core_.sp);
  if (owner == nullptr || (must_share_routine && owner->frames.top().function != &routine)) return false;
  // A scheduler goes back to the stack of the start-up code, but does not resume that.
  if (owner->kind == Activation::Kind::startup && core_.running->kind != Activation::Kind::task) return false;
  core_.resume({owner, Fit::close, owner->frames.depth()});
  core_.frames().tail_call({&routine});
  return true;
}

}  // namespace tally::guest
