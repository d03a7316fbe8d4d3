// Most functions call the runtime's `enter`. Those that run often do its usual case in line, and less of it if they
// can: a function that calls nothing needs no entry on the shadow stack, and a PLT stub, whose cost is fixed, not even
// the clock.
#include "rewrite/frame_hooks.h"

#include "x86/opcodes.h"

namespace tally::rewrite {
namespace {

using namespace x86;  // for the registers
using namespace opcodes;

constexpr float kCallsWorthInlining = 20'000;
// Pairs of a caller's node and the function's under it. A busy caller has more children than its node has buckets.
constexpr u32 kCacheSize = 256;

enum class Shortcut : u8 { none, stub, leaf, whole };

bool is_leaf(const Job& job, const cfg::Function& function) {
  const auto is_own = [&](u32 block) { return block >= function.first_block && block < function.end_block; };
  for (u32 index = function.first_block; index < function.end_block; index++) {
    const abi::Block& block = job.plan.blocks[index];
    const auto stays = [&](abi::Link link, u32 target) { return link == abi::Link::none || is_own(target); };
    if (block.body_is_known() || block.is_call() || block.exit == abi::Exit::syscall) return false;
    if (!stays(block.taken_link, block.taken) || !stays(block.next_link, block.next)) return false;
    if (job.program.blocks[index].returns_elsewhere) return false;
  }
  return true;
}

Shortcut choose_shortcut(const Job& job, const cfg::Function& function) {
  const cfg::Block& entry = job.program.blocks[function.first_block];
  if (entry.live_in != 0 || function.is_entered_with_red_zone || job.options.style.is_plain) return Shortcut::none;
  const bool is_hot = job.plan.blocks[function.first_block].has(abi::kIsHot);
  if (!is_hot || job.plan.details[function.first_block].weight.runs < kCallsWorthInlining) return Shortcut::none;
  if (function.is_plt_stub) return entry.flow == Flow::indirect_jump ? Shortcut::stub : Shortcut::none;
  return is_leaf(job, function) ? Shortcut::leaf : Shortcut::whole;
}

Memory at(Register base, i32 offset) { return {.base = base, .displacement = offset}; }
Memory in_node(Register node, i32 offset) {
  return {.base = node, .displacement = offset, .segment_prefix = kGsPrefix};
}

class ShortcutWriter {
 public:
  ShortcutWriter(u32 function, u32 cache, CodeWriter& writer, Label otherwise)
      : function_(function), cache_(cache), writer_(writer), out_(writer.assembler()), otherwise_(otherwise) {}

  // Leaves the caller's node in eax and the function's in ecx; changes nothing else until it knows that both are right.
  void find_node(bool needs_room, Label uncached, Label found) {
    constexpr Condition kAbove{7};
    out_.append({kGsPrefix, 0x66});
    out_.with_memory({0x83, false}, kCompareExtension, {.displacement = TALLY_THREAD_SWITCHED});
    out_.append({0});
    give_up_if(kNotEqual);
    out_.with_memory(kLoad, rcx, in_window(TALLY_THREAD_TOP));
    out_.with_memory(kCompare, rsp, at(rcx, 0));
    give_up_if(kAboveOrEqual);
    if (needs_room) {
      out_.with_memory(kCompare, rcx, in_window(TALLY_THREAD_LIMIT));
      give_up_if(kAbove);
    }
    out_.with_memory(narrow(kLoad), rax, at(rcx, TALLY_FRAME_NODE));
    index_cache(rcx, rax);
    with_cache(narrow(kCompare), rax, rcx, 0);
    out_.jump(kNotEqual, writer_.reference(uncached));
    with_cache(narrow(kLoad), rcx, rcx, sizeof(u32));
    writer_.bind(found);
    out_.with_memory(kIncrement, 0, in_node(rcx, TALLY_NODE_CALLS));
  }

  // Goes on at `found` as find_node() would have.
  void try_bucket(Label found) {
    // Areas start at multiples of the number of buckets, so a frame's bucket is its function's.
    out_.with_memory(narrow(kLoad), rcx,
                     in_node(rax, TALLY_NODE_CHILDREN + 4 * static_cast<i32>(function_ % TALLY_NODE_BUCKETS)));
    out_.with_memory({0x81, false}, kCompareExtension, in_node(rcx, 0));
    out_.absolute({kFrame, function_});
    give_up_if(kNotEqual);
    remember();
    writer_.jump(kAlways, found);
  }

  // After the runtime has opened the frame.
  void remember_top_frame(Label done) {
    out_.with_memory(kLoad, rcx, in_window(TALLY_THREAD_TOP));
    out_.with_memory(kCompare, rsp, at(rcx, 0));
    writer_.jump(kNotEqual, done);
    out_.with_memory(narrow(kLoad), rax, at(rcx, TALLY_FRAME_NODE - TALLY_FRAME_SIZE));
    out_.with_memory(narrow(kLoad), rcx, at(rcx, TALLY_FRAME_NODE));
    remember();
  }

  // The stub's own code will put its length on the caller's clock.
  void charge_stub(u8 instructions) {
    out_.with_memory({0x83}, kAddExtension, in_node(rcx, TALLY_NODE_SELF));
    out_.append({instructions});
    out_.with_memory({0x83}, kAddExtension, in_window(TALLY_ARENA_CLOCK));
    out_.append({static_cast<u8>(-instructions)});
  }

  void charge_caller() {
    out_.with_memory(narrow(kStore), rcx, in_window(TALLY_ARENA_NODE));
    out_.with_memory(kLoad, rcx, in_window(TALLY_ARENA_CLOCK));
    out_.with_memory(kStoreConstant, 0, in_window(TALLY_ARENA_CLOCK));
    out_.append32(0);
    out_.with_memory(kAddTo, rcx, in_node(rax, TALLY_NODE_SELF));
  }

  void push_frame() {
    out_.with_memory(kLoad, rax, in_window(TALLY_THREAD_TOP));
    out_.with_memory(kLoadAddress, rax, at(rax, TALLY_FRAME_SIZE));
    out_.with_memory(kStore, rsp, at(rax, 0));
    out_.with_memory(narrow(kStore), rcx, at(rax, TALLY_FRAME_NODE));
    out_.with_memory(narrow(kStoreConstant), 0, at(rax, TALLY_FRAME_ID));
    out_.absolute({kFrame, function_});
    out_.with_memory(kStore, rax, in_window(TALLY_THREAD_TOP));
    out_.with_memory(narrow(kLoad), rax, at(rax, TALLY_FRAME_NODE - TALLY_FRAME_SIZE));
  }

 private:
  void give_up_if(Condition condition) { out_.jump(condition, writer_.reference(otherwise_)); }

  void index_cache(Register index, Register parent) {
    out_.with_register(narrow(kLoad), index, parent);
    out_.with_register({0xc1, false}, 5, index);  // shr, from the size of a node to that of an entry
    out_.append({3});
    out_.with_register({0x81, false}, 4, index);  // and
    out_.append32(kCacheSize - sizeof(u64));
  }

  void with_cache(Opcode opcode, Register reg, Register index, i32 offset) {
    const Reference place{kSite, cache_, offset};
    out_.with_memory(opcode, reg, {.base = index, .segment_prefix = kGsPrefix}, &place);
  }

  // Parent and node go in with one store, so that a signal handler never finds half of a pair.
  void remember() {
    out_.with_memory(kStore, rdx, at(rsp, -24));
    index_cache(rdx, rax);
    out_.append({0x48, 0xc1, 0xe1, 32, 0x48, 0x09, 0xc1});  // shl rcx, 32; or rcx, rax
    with_cache(kStore, rcx, rdx, 0);
    out_.append({0x48, 0xc1, 0xe9, 32});  // shr rcx, 32
    out_.with_memory(kLoad, rdx, at(rsp, -24));
  }

  u32 function_;
  u32 cache_;
  CodeWriter& writer_;
  Assembler& out_;
  Label otherwise_;
};

void move_scratch_registers(Assembler& out, Opcode direction) {
  out.with_memory(direction, rax, at(rsp, -8));
  out.with_memory(direction, rcx, at(rsp, -16));
}

}  // namespace

void emit_frame_hook(const Job& job, u32 function, CodeWriter& writer, Sequences& sequences) {
  const cfg::Function& source = job.program.functions[function];
  const cfg::Block& entry = job.program.blocks[source.first_block];
  const auto call_runtime = [&sequences, function, keeps_flags = entry.live_in != 0] {
    sequences.call_routine(keeps_flags ? abi::Routine::enter_keeping_flags : abi::Routine::enter,
                           Reference{kFrame, function});
  };
  writer.note("opens the function's frame");
  const Shortcut shortcut = choose_shortcut(job, source);
  if (shortcut == Shortcut::none) return call_runtime();

  const Label otherwise = writer.new_label(writer.place());
  const Label opened = writer.new_label(writer.place());
  const Label uncached = writer.new_label(writer.place());
  const Label found = writer.new_label(writer.place());
  ShortcutWriter code(function, sequences.reserve_in_area(source.first_block, kCacheSize), writer, otherwise);
  move_scratch_registers(writer.assembler(), kStore);
  code.find_node(shortcut == Shortcut::whole, uncached, found);
  if (shortcut == Shortcut::whole) code.push_frame();
  shortcut == Shortcut::stub ? code.charge_stub(entry.length) : code.charge_caller();
  writer.bind(opened);
  move_scratch_registers(writer.assembler(), kLoad);
  writer.defer(uncached, [=, &writer, &source]() mutable {
    writer.span(abi::Span::opening, source.first_block);
    writer.frame_as_at(source.address);
    writer.note("opens the frame under a caller that the function does not remember");
    code.try_bucket(found);
    writer.bind(otherwise);
    move_scratch_registers(writer.assembler(), kLoad);
    call_runtime();
    move_scratch_registers(writer.assembler(), kStore);
    code.remember_top_frame(opened);
    writer.jump(kAlways, opened);
  });
}

}  // namespace tally::rewrite
