#include "native/rewrite/frames.h"

#include "binary/x86/opcodes.h"
#include "native/abi/call_tree.h"

namespace tally::rewrite {

using namespace x86;  // for the registers
using namespace opcodes;

namespace {

// Each call and return must load the node that the one before has stored, and AMD's processors spend most of the time
// of a program with many calls on that chain. So a call also notes its node in a slot that rsp chooses. The return
// stores the parent again from there if the two are equal, and since the processor foresees that they are, what follows
// need not wait for the callee's frames. Intel's processors gain nothing by it.
bool guesses_parents() { return __builtin_cpu_is("amd") != 0; }

}  // namespace

// Leaves the offset of the slot in `reg`.
Memory Frames::guess_of_parent(Register reg) {
  out().with_register(narrow(kLoad), reg, rsp);
  out().with_register({0x81, false}, kAndExtension, reg);
  out().append32(TALLY_FIRST_NODES - TALLY_PARENT_GUESSES - sizeof(u64));
  return in_window(TALLY_PARENT_GUESSES, reg);
}

// The routines also advance the clock, and write the timeline.
bool Frames::can_be_in_line(Flags live) const {
  return live == 0 && !job_.has(abi::kHasClock) && !job_.options.style.is_plain;
}

Label Frames::defer(u32 block, const char* reason, std::function<void()> write) {
  const Label stub = writer_.new_label(Place::side);
  writer_.defer(stub, [=, this, write = std::move(write)] {
    writer_.span(abi::Span::leaving, block);
    writer_.frame_as_at(cfg::kNone);
    writer_.note(reason);
    write();
  });
  return stub;
}

void Frames::charge_current_node(i32 step) {
  out().with_memory(narrow(kLoad), r11, in_window(TALLY_WINDOW_NODE));
  if (step != 0) out().add(in_window(TALLY_NODE_SELF, r11), step);
}

void Frames::jump_unless_at_frame(Label label) {
  out().with_memory(kCompare, rsp, in_window(TALLY_NODE_SP, r11));
  out().jump(kNotEqual, writer_.reference(label));
}

void Frames::open(const Opening& opening) {
  const bool is_in_line = opening.may_be_in_line && can_be_in_line(opening.live) &&
                          (opening.is_tail_call || !sequences_.is_red_zone_live());
  is_in_line ? open_in_line(opening) : open_by_routine(opening);
}

void Frames::open_by_routine(const Opening& opening) {
  const bool keeps_red_zone = opening.is_tail_call || sequences_.is_red_zone_live();
  const u32 frame = writer_.frame_unknown();
  if (keeps_red_zone) out().move_rsp(-TALLY_RED_ZONE);
  out().push({kNumber, static_cast<u32>(opening.step) << 8 | job_.plan.blocks[opening.block].bucket});
  out().push(opening.key);
  out().call(routine(opening.is_tail_call ? abi::Routine::open_tail
                     : keeps_red_zone     ? abi::Routine::open_keeping_red_zone
                                          : abi::Routine::open));
  writer_.frame_as_at(frame);
}

//     push r11                          which leaves rsp where the return address will be
//     mov r11d, gs:[node]
//     add gs:[r11 + self], STEP
//     mov r11d, gs:[r11 + BUCKET]
//     cmp dword gs:[r11], KEY
//     jne by_routine
//     add gs:[r11 + calls], 1
//     mov gs:[r11 + sp], rsp
//     mov gs:[node], r11d
//     pop r11
void Frames::open_in_line(const Opening& opening) {
  const auto restore = [this, is_tail_call = opening.is_tail_call] {
    is_tail_call ? out().with_memory(kLoad, r11, at(rsp, -8)) : out().pop(r11);
  };
  const Label opened = writer_.new_label(writer_.place());
  const Label otherwise = defer(opening.block, "opens a frame that is not the first in its bucket", [=, this] {
    Opening rest = opening;
    rest.step = 0;
    restore();
    open_by_routine(rest);
    writer_.jump(kAlways, opened);
  });

  const u32 frame = writer_.frame_unknown();
  if (opening.is_tail_call) {
    out().with_memory(kStore, r11, at(rsp, -8));
  } else {
    out().append({0x2e, 0x2e, 0x2e});  // prefixes with no effect, which make the push long enough
    out().push(r11);
  }
  charge_current_node(opening.step);
  if (opening.is_tail_call) {
    jump_unless_at_frame(otherwise);
  } else if (guesses_parents()) {
    out().with_memory(kStore, rax, at(rsp, -8));
    out().with_memory(narrow(kStore), r11, guess_of_parent(rax));
    out().with_memory(kLoad, rax, at(rsp, -8));
  }
  const u32 bucket = job_.plan.blocks[opening.block].bucket;
  for (u32 i = 0; i < abi::extensions_before(bucket); i++)
    out().with_memory(narrow(kLoad), r11, in_window(TALLY_NODE_MORE, r11));
  out().with_memory(narrow(kLoad), r11, in_window(abi::bucket_offset(bucket), r11));
  out().with_memory({0x81, false}, kCompareExtension, in_window(0, r11));
  out().absolute(opening.key);
  out().jump(kNotEqual, writer_.reference(otherwise));
  out().add(in_window(TALLY_NODE_CALLS, r11), 1);
  out().with_memory(kStore, rsp, in_window(TALLY_NODE_SP, r11));
  out().with_memory(narrow(kStore), r11, in_window(TALLY_WINDOW_NODE));
  restore();
  writer_.bind(opened);
  writer_.frame_as_at(frame);
}

void Frames::close_and_return(u32 block) {
  const i32 step = job_.plan.steps[block].body;
  const Flags live = job_.program.blocks[block].live_out;
  job_.plan.gets_long_code(block) && can_be_in_line(live) ? close_in_line(block, step) : close_by_routine(step, live);
}

void Frames::close_by_routine(i32 step, Flags live) {
  using enum abi::Routine;
  out().with_memory(narrow(kStoreConstant), 0, at(rsp, -8));
  out().append32(step);
  sequences_.jump_to(job_.has(abi::kSwapsReturns) ? (live != 0 ? close_and_swap_keeping_flags : close_and_swap)
                                                  : (live != 0 ? close_and_return_keeping_flags : close_and_return));
}

void Frames::close_in_line(u32 block, i32 step) {
  const Label otherwise = defer(block, "closes a frame that is not simply the innermost", [this] {
    out().with_memory(kLoad, r11, at(rsp, -8));
    close_by_routine(0, 0);
  });
  out().with_memory(kStore, r11, at(rsp, -8));
  charge_current_node(step);
  jump_unless_at_frame(otherwise);
  out().with_memory(narrow(kLoad), r11, in_window(TALLY_NODE_RETURNS_TO, r11));
  out().with_memory(narrow(kStore), r11, in_window(TALLY_WINDOW_NODE));
  if (guesses_parents()) {
    const Label done = writer_.new_label(writer_.place());
    out().with_memory(narrow(kLoad), r11, guess_of_parent(r11));
    out().with_memory(narrow(kCompare), r11, in_window(TALLY_WINDOW_NODE));
    writer_.jump(kNotEqual, done);
    out().with_memory(narrow(kStore), r11, in_window(TALLY_WINDOW_NODE));
    writer_.bind(done);
  }
  out().with_memory(kLoad, r11, at(rsp, -8));
  job_.has(abi::kSwapsReturns) ? sequences_.jump_to(abi::Routine::swapped_return) : out().append({0xc3});
}

void Frames::close(u32 block) {
  if (const i32 step = job_.plan.steps[block].body)
    sequences_.charge(step, job_.program.blocks[block].live_out, kNoRegister);
  sequences_.request(TALLY_REQUEST_LEAVE);
}

}  // namespace tally::rewrite
