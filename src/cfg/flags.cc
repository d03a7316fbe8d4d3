// Which arithmetic flags are live where. Counting changes flags, so it goes where they are dead, or saves them.
//
// Compiled code never passes flags through a call or a return, but hand-written code may. Direct calls are followed.
// For indirect ones, and for callers in other modules, the signs of such code make the analysis careful.
#include <algorithm>
#include <utility>

#include "cfg/passes.h"
#include "support/parallel.h"

namespace tally::cfg {
namespace {

using x86::Flags;
using x86::Flow;
using x86::Instruction;

// Whether the block's last change to the flags has no other purpose, and nothing in the block reads it.
bool ends_with_deliberate_flags(std::span<const Instruction> code) {
  for (size_t i = code.size(); i-- > 0;) {
    if (code[i].has(x86::kWritesFlags)) return code[i].has(x86::kOnlySetsFlags);
    if (code[i].flags_read != 0) break;
  }
  return false;
}

class Liveness {
 public:
  explicit Liveness(Program& program)
      : program_(program),
        blocks_(program.blocks),
        settled_(blocks_.size()),
        is_fallen_into_(blocks_.size()),
        pads_after_call_(blocks_.size()),
        is_stale_(program.functions.size(), true) {}

  void run() {
    for (const Block& block : blocks_) {
      if (block.next == kNone || block.is_guess) continue;
      is_fallen_into_[block.next] = true;
      if (block.is_call() && is_only_padding(blocks_[block.next])) pads_after_call_[block.next] = true;
    }
    do {
      solve_stale_functions();
    } while (spread_between_functions());
    protect_from_unseen_callers();
    solve_stale_functions();
    drop_tables_with_live_flags();
  }

 private:
  Flags live_at(u32 target, u32 function) const {
    if (target == kNone) return 0;
    return blocks_[target].function == function ? blocks_[target].live_in : settled_[target];
  }

  // After a call that never returns comes unrelated code. That is harmless where the callee is in view, since it then
  // has no `ret`; but an import would make every call to another module slow.
  Flags live_after_call(const Block& call) const {
    if (call.next == kNone || call.is_guess) return 0;
    const bool is_import = call.taken != kNone ? program_.functions[blocks_[call.taken].function].is_plt_stub
                                               : program_.last_of(call).has(x86::kRipRelative);
    const Block& next = blocks_[pads_after_call_[call.next] ? blocks_[call.next].next : call.next];
    const bool has_other_ways_in =
        next.function != call.function || program_.marks.has(next.address, kJumpedTo | kInTable);
    return is_import && has_other_ways_in ? 0 : live_at(call.next, call.function);
  }

  bool is_only_padding(const Block& block) const {
    const auto is_padding = [](const Instruction& instruction) { return instruction.has(x86::kPadding); };
    return block.next != kNone && !program_.marks.has(block.address, kJumpedTo | kInTable | kCalled) &&
           std::ranges::all_of(program_.instructions_of(block), is_padding);
  }

  Flags live_out_of(const Block& block, const Function& function) const {
    const Flags deliberate =
        block.is_call() ? (ends_with_deliberate_flags(program_.instructions_of(block)) ? x86::kAllFlags : 0) : 0;
    switch (block.flow) {
      case Flow::call: return (block.taken == kNone ? 0 : settled_[block.taken]) | deliberate;
      case Flow::indirect_call: return live_after_call(block) | deliberate | live_at_escaped_entries_;
      case Flow::ret: return function.live_at_exit | (block.returns_elsewhere ? function.live_at_jumps : 0);
      case Flow::indirect_jump: break;
      default: return live_at(block.taken, block.function) | live_at(block.next, block.function);
    }
    if (block.table == kNone) return function.live_at_jumps;
    Flags live = 0;
    for (const u32 target : program_.tables[block.table].targets) live |= live_at(target, block.function);
    return live;
  }

  bool may_be_jumped_to_indirectly(u32 index) const {
    const u32 address = blocks_[index].address;
    return program_.marks.has(address, kAddressTaken) ||
           (!is_fallen_into_[index] && !program_.marks.has(address, kJumpedTo | kCalled | kInTable) &&
            !blocks_[index].is_guess);
  }

  void solve(Function& function) {
    function.live_at_jumps |= function.live_at_exit | live_at_escaped_entries_;
    for (bool changed = true; changed;) {
      changed = false;
      for (u32 index = function.end_block; index-- > function.first_block;) {
        Block& block = blocks_[index];
        block.live_out |= live_out_of(block, function);
        Flags live = block.live_out;
        const std::span code = program_.instructions_of(block);
        for (size_t i = code.size(); i-- > 0;) live = live_before(code[i], live);
        changed |= std::exchange(block.live_in, live) != live;
        if (live != 0 && may_be_jumped_to_indirectly(index)) function.live_at_jumps |= live;
      }
    }
  }

  void solve_stale_functions() {
    std::vector<Function*> stale;
    for (size_t i = 0; i < is_stale_.size(); i++) {
      if (is_stale_[i]) stale.push_back(&program_.functions[i]);
    }
    parallel_for(stale.size(), [&](size_t i) { solve(*stale[i]); });
    is_stale_.assign(is_stale_.size(), false);
  }

  void keep_at_exit(u32 function, Flags flags) {
    Flags& live = program_.functions[function].live_at_exit;
    if ((flags & ~live) != 0) is_stale_[function] = true;
    live |= flags;
  }

  // Returns whether any function must be solved again.
  bool spread_between_functions() {
    Flags after_indirect_calls = 0;
    for (const Block& block : blocks_) {
      if (block.flow == Flow::indirect_call) after_indirect_calls |= live_after_call(block);
      for (const u32 target : {block.taken, block.next}) {
        if (target != kNone) spread_along(block, target);
      }
      if (block.table == kNone) continue;
      for (const u32 target : program_.tables[block.table].targets) spread_along(block, target);
    }
    Flags at_entries = live_at_escaped_entries_;
    for (u32 i = 0; i < program_.functions.size(); i++) {
      const Function& function = program_.functions[i];
      if (!program_.can_escape(function)) continue;
      keep_at_exit(i, after_indirect_calls);
      if (function.is_declared && !function.is_part && !function.is_plt_stub)
        at_entries |= blocks_[function.first_block].live_in;
    }
    if (std::exchange(live_at_escaped_entries_, at_entries) != at_entries) is_stale_.assign(is_stale_.size(), true);
    for (size_t i = 0; i < blocks_.size(); i++) settled_[i] = blocks_[i].live_in;
    return std::ranges::find(is_stale_, true) != is_stale_.end();
  }

  void spread_along(const Block& block, u32 target) {
    const u32 other = blocks_[target].function;
    const bool is_call = block.flow == Flow::call;
    if (other == block.function && !is_call) return;
    if (blocks_[target].live_in != settled_[target]) is_stale_[block.function] = true;
    if (block.is_guess) return;
    if (is_call && target == block.taken) {
      keep_at_exit(other, live_after_call(block) | (program_.functions[other].is_plt_stub ? block.live_out : 0));
    } else if (!is_call && !pads_after_call_[&block - blocks_.data()]) {
      keep_at_exit(other, program_.functions[block.function].live_at_exit);
    }
  }

  // A caller in another module may count on a function that returns a flag, or that changes none.
  void protect_from_unseen_callers() {
    for (u32 i = 0; i < program_.functions.size(); i++) {
      const Function& function = program_.functions[i];
      if (!program_.can_escape(function)) continue;
      bool changes_flags = false;
      bool returns_flags = false;
      for (u32 index = function.first_block; index < function.end_block; index++) {
        const Block& block = blocks_[index];
        const std::span code = program_.instructions_of(block);
        changes_flags |= block.is_call() || block.flow == Flow::indirect_jump ||
                         std::ranges::any_of(code, [](const Instruction& at) { return at.has(x86::kWritesFlags); });
        returns_flags |= block.flow == Flow::ret && ends_with_deliberate_flags(code);
      }
      if (returns_flags || !changes_flags) keep_at_exit(i, x86::kAllFlags);
    }
  }

  void drop_tables_with_live_flags() {
    for (Block& block : blocks_) {
      if (block.table == kNone) continue;
      const JumpTable& table = program_.tables[block.table];
      // The check before the load changes the flags, and the sum of a translated entry gives other ones.
      const std::span code = std::span(program_.instructions).subspan(table.load, table.jump - table.load + 1);
      const bool needs_care = std::ranges::any_of(code, [](const Instruction& instruction) {
        return instruction.flags_read != 0 || instruction.has(x86::kLoadsReturn | x86::kHandlesReturn);
      });
      if (block.live_out == 0 && !needs_care && !program_.functions[block.function].switches_stack) continue;
      program_.functions[block.function].live_at_jumps |= block.live_out;
      block.table = kNone;
    }
  }

  Program& program_;
  std::vector<Block>& blocks_;
  std::vector<Flags> settled_;  // each block's live_in as of the last round, which is what other functions see
  std::vector<bool> is_fallen_into_;
  std::vector<bool> pads_after_call_;  // a sign that the call never returns
  std::vector<bool> is_stale_;
  Flags live_at_escaped_entries_ = 0;
};

}  // namespace

void find_live_flags(Program& program) { Liveness(program).run(); }

}  // namespace tally::cfg
