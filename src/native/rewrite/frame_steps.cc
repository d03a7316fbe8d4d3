#include "native/rewrite/frame_steps.h"

#include "binary/x86/opcodes.h"

namespace tally::rewrite {
namespace {

using namespace x86;  // for the registers
using namespace opcodes;

Memory in_node(Register node, i32 offset) {
  return {.base = node, .displacement = offset, .segment_prefix = kGsPrefix};
}

}  // namespace

void FrameSteps::save_registers() {
  out().with_memory(kStore, rax, at(rsp, -8));
  out().with_memory(kStore, rcx, at(rsp, -16));
}

void FrameSteps::restore_registers() {
  out().with_memory(kLoad, rax, at(rsp, -8));
  out().with_memory(kLoad, rcx, at(rsp, -16));
}

void FrameSteps::require_calm(Label otherwise) {
  out().append({kGsPrefix, 0x66});  // both flags at once
  out().with_memory({0x83, false}, kCompareExtension, {.displacement = TALLY_THREAD_SWITCHED});
  out().append({0});
  jump(kNotEqual, otherwise);
}

void FrameSteps::load_top_and_branch(Condition condition, Label label) {
  out().with_memory(kLoad, rax, in_window(TALLY_THREAD_TOP));
  out().with_memory(kCompare, rsp, at(rax, 0));
  jump(condition, label);
}

void FrameSteps::require_room(Label otherwise) {
  out().with_memory(kCompare, rax, in_window(TALLY_THREAD_LIMIT));
  jump(kAbove, otherwise);
}

void FrameSteps::step_to_caller() { out().with_constant(kAddExtension, rax, -TALLY_FRAME_SIZE); }

void FrameSteps::store_top() { out().with_memory(kStore, rax, in_window(TALLY_THREAD_TOP)); }

void FrameSteps::push_frame(u32 function) {
  out().with_constant(kAddExtension, rax, TALLY_FRAME_SIZE);
  out().with_memory(kStore, rsp, at(rax, 0));
  out().with_memory(narrow(kStore), rcx, at(rax, TALLY_FRAME_NODE));
  out().with_memory(narrow(kStoreConstant), 0, at(rax, TALLY_FRAME_ID));
  out().absolute({kFrame, function});
  store_top();
}

void FrameSteps::load_node_of_frame() { out().with_memory(narrow(kLoad), rcx, at(rax, TALLY_FRAME_NODE)); }

// Loads or stores rcx, and loses `parent`. A pair moves as one word, so a signal handler never splits it.
void FrameSteps::with_cache_entry(Opcode opcode, const NodeCache& cache, Register parent) {
  out().shift(kShiftRightExtension, parent, 3);  // from the size of a node to that of a pair
  out().with_constant(kAndExtension, parent, static_cast<i32>(cache.size - sizeof(u64)));
  const Reference place{kSite, cache.site};
  out().with_memory(opcode, rcx, in_node(parent, 0), &place);
}

void FrameSteps::find_in_cache(const NodeCache& cache, Label otherwise) {
  load_node_of_frame();
  with_cache_entry(kLoad, cache, rcx);
  out().with_memory(narrow(kCompare), rcx, at(rax, TALLY_FRAME_NODE));
  jump(kNotEqual, otherwise);
  out().shift(kShiftRightExtension, rcx, 32);
}

void FrameSteps::find_in_bucket(const NodeCache& cache, Label otherwise) {
  // Areas start at multiples of the number of buckets, so a frame's bucket is its function's.
  const auto bucket = static_cast<i32>(cache.function % TALLY_NODE_BUCKETS);
  load_node_of_frame();
  out().with_memory(narrow(kLoad), rcx, in_node(rcx, TALLY_NODE_CHILDREN + 4 * bucket));
  out().with_memory({0x81, false}, kCompareExtension, in_node(rcx, 0));
  out().absolute({kFrame, cache.function});
  jump(kNotEqual, otherwise);
}

void FrameSteps::remember(const NodeCache& cache) {
  out().with_memory(kStore, rdx, at(rsp, -24));
  out().with_memory(narrow(kLoad), rdx, at(rax, TALLY_FRAME_NODE));
  out().shift(kShiftLeftExtension, rcx, 32);
  out().with_register(kAddTo, rdx, rcx);
  with_cache_entry(kStore, cache, rdx);
  out().shift(kShiftRightExtension, rcx, 32);
  out().with_memory(kLoad, rdx, at(rsp, -24));
}

void FrameSteps::count_call() { out().add(in_node(rcx, TALLY_NODE_CALLS), 1); }

void FrameSteps::charge_fixed_cost(i32 instructions) { out().add(in_node(rcx, TALLY_NODE_SELF), instructions); }

void FrameSteps::change_node(i32 unclocked) {
  out().with_memory(narrow(kLoad), rax, in_window(TALLY_ARENA_NODE));
  out().with_memory(narrow(kStore), rcx, in_window(TALLY_ARENA_NODE));
  out().with_memory(kLoad, rcx, in_window(TALLY_ARENA_CLOCK));
  out().with_memory(kStoreConstant, 0, in_window(TALLY_ARENA_CLOCK));
  out().append32(0);
  if (unclocked != 0) out().with_constant(kAddExtension, rcx, unclocked);
  out().with_memory(kAddTo, rcx, in_node(rax, TALLY_NODE_SELF));
}

}  // namespace tally::rewrite
