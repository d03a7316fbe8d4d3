// Most functions call the runtime's `enter` and `leave`. Those that run often do the usual cases in line, and less of
// them if they can: a function that calls nothing needs no entry on the shadow stack, and a PLT stub, whose cost is
// fixed, not even the clock.
#include "native/rewrite/frame_hooks.h"

#include "native/rewrite/frame_steps.h"

namespace tally::rewrite {
namespace {

using x86::kAboveOrEqual;
using x86::kAlways;
using x86::kNotEqual;

// The more often a function is called, the more contexts it is called from.
constexpr float kCallsWorthLargeCache = 300'000;
constexpr u32 kSmallCache = 256;
constexpr u32 kLargeCache = 4096;

bool is_leaf(const Job& job, const cfg::Function& function) {
  for (u32 index = function.first_block; index < function.end_block; index++) {
    const abi::Block& block = job.plan.blocks[index];
    const auto stays = [&](abi::Link link, u32 target) { return link == abi::Link::none || function.holds(target); };
    if (block.body_is_known() || block.is_call() || block.exit == abi::Exit::syscall) return false;
    if (!stays(block.taken_link, block.taken) || !stays(block.next_link, block.next)) return false;
    if (job.program.blocks[index].returns_elsewhere) return false;
  }
  return true;
}

}  // namespace

FrameHooks::FrameHooks(const Job& job, u32 function, CodeWriter& writer, Sequences& sequences)
    : job_(job),
      index_(function),
      function_(job.program.functions[function]),
      writer_(writer),
      sequences_(sequences),
      shortcut_(choose_shortcut()) {}

FrameHooks::Shortcut FrameHooks::choose_shortcut() const {
  const cfg::Block& entry = job_.program.blocks[function_.first_block];
  if (!job_.has(abi::kHasStacks) || function_.is_part || !job_.plan.runs_often(function_.first_block)) {
    return Shortcut::none;
  }
  if (entry.live_in != 0 || function_.is_entered_with_red_zone) return Shortcut::none;
  if (function_.is_plt_stub) return entry.flow == x86::Flow::indirect_jump ? Shortcut::stub : Shortcut::none;
  return is_leaf(job_, function_) ? Shortcut::leaf : Shortcut::whole;
}

bool FrameHooks::has_plain_return(u32 block) const {
  const cfg::Block& source = job_.program.blocks[block];
  return job_.has(abi::kHasStacks) && source.flow == x86::Flow::ret && !source.returns_elsewhere &&
         source.live_out == 0 && !job_.program.pops_arguments(source);
}

bool FrameHooks::closes_in_line(u32 block) const { return job_.plan.runs_often(block) && has_plain_return(block); }

bool FrameHooks::keeps_clock_of(u32 block) const {
  return (shortcut_ == Shortcut::stub && block == function_.first_block) || closes_in_line(block);
}

void FrameHooks::open() {
  writer_.note("opens the function's frame");
  shortcut_ == Shortcut::none ? call_enter() : open_in_line();
}

void FrameHooks::call_enter() {
  const bool keeps_flags = job_.program.blocks[function_.first_block].live_in != 0;
  sequences_.call_routine(keeps_flags ? abi::Routine::enter_keeping_flags : abi::Routine::enter,
                          x86::Reference{kFrame, index_});
}

// Nothing changes until the function's node is known, so every other case can still go to the runtime.
void FrameHooks::open_in_line() {
  const u32 entry = function_.first_block;
  const u32 size = job_.plan.details[entry].weight.runs >= kCallsWorthLargeCache ? kLargeCache : kSmallCache;
  const NodeCache cache{index_, sequences_.reserve_in_area(entry, size), size};
  const i32 stub_length = job_.plan.clock_steps[entry].body;
  const auto label = [this] { return writer_.new_label(writer_.place()); };
  const Label not_deeper = label();
  const Label look_up = label();
  const Label uncached = label();
  const Label found = label();
  const Label opened = label();
  const Label otherwise = label();

  FrameSteps steps(writer_);
  steps.save_registers();
  steps.require_calm(otherwise);
  steps.load_top_and_branch(kAboveOrEqual, not_deeper);
  if (shortcut_ == Shortcut::whole) steps.require_room(otherwise);
  writer_.bind(look_up);
  steps.find_in_cache(cache, uncached);
  writer_.bind(found);
  steps.count_call();
  if (shortcut_ == Shortcut::whole) steps.push_frame(index_);
  shortcut_ == Shortcut::stub ? steps.charge_fixed_cost(stub_length) : steps.change_node(0);
  writer_.bind(opened);
  steps.restore_registers();

  writer_.defer(not_deeper, [=, this]() mutable {
    writer_.span(abi::Span::opening, entry);
    writer_.frame_as_at(function_.address);
    writer_.note("takes over the frame of a function that has jumped here");
    writer_.jump(kNotEqual, otherwise);
    steps.step_to_caller();
    if (shortcut_ == Shortcut::whole) {
      writer_.jump(kAlways, look_up);
    } else {
      steps.find_in_cache(cache, otherwise);
      steps.store_top();
      if (shortcut_ == Shortcut::stub) {
        steps.count_call();
        steps.charge_fixed_cost(stub_length);
        steps.load_node_of_frame();
        steps.change_node(0);
      }
      writer_.jump(kAlways, shortcut_ == Shortcut::stub ? opened : found);
    }

    writer_.bind(uncached);
    writer_.note("opens the frame under a caller that the function does not remember");
    steps.find_in_bucket(cache, otherwise);
    steps.remember(cache);
    writer_.jump(kAlways, found);

    writer_.bind(otherwise);
    steps.restore_registers();
    call_enter();
    if (shortcut_ == Shortcut::stub) sequences_.count(std::nullopt, stub_length, 0);
    steps.save_registers();
    steps.load_top_and_branch(kNotEqual, opened);
    steps.load_node_of_frame();
    steps.step_to_caller();
    steps.remember(cache);
    writer_.jump(kAlways, opened);
  });
}

void FrameHooks::close_and_return(u32 block) { closes_in_line(block) ? close_in_line(block) : call_leave(); }

void FrameHooks::call_leave() {
  if (!job_.has(abi::kSwapsReturns)) return sequences_.jump_to(abi::Routine::leave_and_return);
  sequences_.call_routine(abi::Routine::leave);
  sequences_.swapped_return(0);
}

void FrameHooks::close_in_line(u32 block) {
  const i32 step = job_.plan.clock_steps[block].body;
  const Label otherwise = writer_.new_label(writer_.place());
  FrameSteps steps(writer_);
  steps.save_registers();
  if (shortcut_ == Shortcut::leaf) {
    // Where it was not calm on entry, the runtime has pushed a frame.
    steps.load_top_and_branch(kAboveOrEqual, otherwise);
  } else {
    steps.require_calm(otherwise);
    steps.load_top_and_branch(kNotEqual, otherwise);
    steps.step_to_caller();
    steps.store_top();
  }
  steps.load_node_of_frame();
  steps.change_node(step);
  steps.restore_registers();
  job_.has(abi::kSwapsReturns) ? sequences_.swapped_return(0) : writer_.assembler().append({0xc3});

  writer_.defer(otherwise, [=, this, frame = writer_.frame()]() mutable {
    writer_.span(abi::Span::leaving, block);
    writer_.frame_as_at(frame);
    writer_.note("closes a frame that is not simply the innermost");
    steps.restore_registers();
    sequences_.count(std::nullopt, step, 0);
    call_leave();
  });
}

}  // namespace tally::rewrite
