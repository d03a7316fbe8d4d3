// Which arithmetic flags are live where. Counting changes flags, so it goes where they are dead, or saves them.
//
// Compiled code never passes flags through a call or a return, but hand-written code may. Direct calls are followed.
// For indirect ones, and for callers in other modules, the signs of such code make the analysis careful.
//
// Such a sign may be a false alarm, and must not slow a whole module. So the flags that a function reads are kept apart
// from those that it only passes back: what one caller needs after a call then costs the other callers nothing.
#include <algorithm>
#include <utility>

#include "base/support/parallel.h"
#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

using x86::Flags;
using x86::Flow;
using x86::Instruction;

// What becomes of the flags from some place on.
struct Fate {
  Flags read = 0;
  Flags returned = 0;  // they may reach the function's caller unchanged

  bool operator==(const Fate&) const = default;
  Fate operator|(Fate other) const { return {Flags(read | other.read), Flags(returned | other.returned)}; }
  // Of code that returns to code with the fate `after`.
  Fate then(Fate after) const { return {Flags(read | (returned & after.read)), Flags(returned & after.returned)}; }
  Flags live_in(const Function& function) const { return read | (returned & function.live_at_exit); }
};

constexpr Fate kReturn{0, x86::kAllFlags};

// Whether the block's last change to the flags has no other purpose, and nothing in the block reads it.
bool ends_with_deliberate_flags(std::span<const Instruction> code) {
  for (size_t i = code.size(); i-- > 0;) {
    if (code[i].has(x86::kWritesFlags)) return code[i].has(x86::kOnlySetsFlags);
    if (code[i].flags_read != 0) break;
  }
  return false;
}

// A repeated compare keeps the flags only if its count is zero. Older compilers make one of every short strcmp().
void settle_repeated_compares(Program& program, const Block& block) {
  const std::span code = std::span(program.instructions).subspan(block.first, block.length);
  for (size_t i = 0; i < code.size(); i++) {
    if (!code[i].has(x86::kWritesFlags) || code[i].flags_killed != 0) continue;
    if (const u8 prefix = program.bytes_of(code[i])[0]; prefix != 0xf2 && prefix != 0xf3) continue;
    for (size_t before = i; before-- > 0;) {
      const x86::Operands operands = program.operands_of(code[before]);
      if (!operands.writes(x86::rcx)) continue;
      const bool is_constant =
          operands.operation == x86::Operands::mov && operands.at[1].kind == x86::Operand::immediate;
      if (is_constant && static_cast<u32>(operands.at[1].value) != 0) {
        code[i].flags_read = 0;
        code[i].flags_killed = x86::kAllFlags;
      }
      break;
    }
  }
}

// `test` leaves the auxiliary carry undefined, so it reaches a later `pushf` from anywhere. Alone it is no sign.
Flags telling(Flags flags) { return flags == x86::kAuxiliaryCarry ? 0 : flags; }

class Liveness {
 public:
  explicit Liveness(Program& program)
      : program_(program),
        blocks_(program.blocks),
        facts_(blocks_.size()),
        settled_(blocks_.size()),
        at_jumps_(program.functions.size()),
        is_stale_(program.functions.size(), true) {}

  void run() {
    parallel_for(program_.functions.size(), [&](size_t i) { summarize_blocks(program_.functions[i]); });
    note_ways_in();
    do {
      solve_stale_functions();
    } while (find_stale_functions());
    while (spread_callers_needs()) {
    }
    protect_from_unseen_callers();
    store_results();
    drop_tables_with_live_flags();
  }

 private:
  struct Facts {
    Fate body;  // as if the block ended in a return
    Fate in;
    Fate out;
    bool is_deliberate : 1 = false;
    bool is_fallen_into : 1 = false;
    bool pads_after_call : 1 = false;  // a sign that the call never returns
  };

  void summarize_blocks(const Function& function) {
    for (u32 index = function.first_block; index < function.end_block; index++) {
      settle_repeated_compares(program_, blocks_[index]);
      const std::span code = program_.instructions_of(blocks_[index]);
      Fate body = kReturn;
      for (const Instruction& at : code) body = body.then({at.flags_read, Flags(~at.flags_killed)});
      facts_[index].body = body;
      facts_[index].is_deliberate = ends_with_deliberate_flags(code);
    }
  }

  bool is_only_padding(const Block& block) const {
    const auto is_padding = [](const Instruction& instruction) { return instruction.has(x86::kPadding); };
    return block.next != kNone && !program_.marks.has(block.address, kJumpedTo | kInTable | kCalled) &&
           std::ranges::all_of(program_.instructions_of(block), is_padding);
  }

  void note_ways_in() {
    for (const Block& block : blocks_) {
      if (block.next == kNone || block.is_guess) continue;
      facts_[block.next].is_fallen_into = true;
      if (block.is_call() && is_only_padding(blocks_[block.next])) facts_[block.next].pads_after_call = true;
    }
  }

  Fate fate_at(u32 target, u32 function) const {
    if (target == kNone) return {};
    return blocks_[target].function == function ? facts_[target].in : settled_[target];
  }

  // After a call that never returns comes unrelated code. That is harmless where the callee is in view, since it then
  // has no `ret`; but it would make an import, or everything that can be called indirectly, keep the flags.
  Fate after_call(const Block& call) const {
    if (call.next == kNone || call.is_guess) return {};
    const bool is_padded = facts_[call.next].pads_after_call;
    const bool is_unseen = call.taken != kNone ? program_.functions[blocks_[call.taken].function].is_plt_stub
                                               : is_padded || program_.last_of(call).has(x86::kRipRelative);
    const Block& next = blocks_[is_padded ? blocks_[call.next].next : call.next];
    const bool has_other_ways_in =
        next.function != call.function || program_.marks.has(next.address, kJumpedTo | kInTable);
    return is_unseen && has_other_ways_in ? Fate() : fate_at(call.next, call.function);
  }

  // Flags that are set on purpose before a call are taken for arguments.
  Fate deliberate(u32 index) const {
    return {facts_[index].is_deliberate && blocks_[index].is_call() ? x86::kAllFlags : Flags(0)};
  }

  Fate fate_after(u32 index) const {
    const Block& block = blocks_[index];
    const Fate unseen_callee{read_at_escaped_entries_, x86::kAllFlags};
    switch (block.flow) {
      case Flow::call: return fate_at(block.taken, block.function).then(after_call(block));
      case Flow::indirect_call: return unseen_callee.then(after_call(block));
      case Flow::ret: return block.returns_elsewhere ? unseen_callee | at_jumps_[block.function] : kReturn;
      case Flow::indirect_jump: break;
      default: return fate_at(block.taken, block.function) | fate_at(block.next, block.function);
    }
    if (block.table == kNone) return unseen_callee | at_jumps_[block.function];
    Fate fate;
    for (const u32 target : program_.tables[block.table].targets) fate = fate | fate_at(target, block.function);
    return fate;
  }

  bool may_be_jumped_to_indirectly(u32 index) const {
    const u32 address = blocks_[index].address;
    return program_.marks.has(address, kAddressTaken) ||
           (!facts_[index].is_fallen_into && !program_.marks.has(address, kJumpedTo | kCalled | kInTable) &&
            !blocks_[index].is_guess);
  }

  void solve(u32 number) {
    const Function& function = program_.functions[number];
    for (bool changed = true; changed;) {
      changed = false;
      for (u32 index = function.end_block; index-- > function.first_block;) {
        Facts& facts = facts_[index];
        facts.out = fate_after(index);
        const Fate in = facts.body.then(facts.out);
        changed |= std::exchange(facts.in, in) != in;
        if (in.read != 0 && may_be_jumped_to_indirectly(index)) at_jumps_[number].read |= in.read;
      }
    }
  }

  void solve_stale_functions() {
    std::vector<u32> stale;
    for (u32 i = 0; i < is_stale_.size(); i++) {
      if (is_stale_[i]) stale.push_back(i);
    }
    parallel_for(stale.size(), [&](size_t i) { solve(stale[i]); });
    is_stale_.assign(is_stale_.size(), false);
  }

  // Returns whether any function must be solved again.
  bool find_stale_functions() {
    for (const Block& block : blocks_) {
      program_.for_each_target(block, [&](u32 target) {
        if (fate_at(target, block.function) != facts_[target].in) is_stale_[block.function] = true;
      });
    }
    Flags at_entries = read_at_escaped_entries_;
    for (const Function& function : program_.functions) {
      if (program_.can_escape(function) && function.is_declared && !function.is_part && !function.is_plt_stub)
        at_entries |= telling(facts_[function.first_block].in.read);
    }
    if (std::exchange(read_at_escaped_entries_, at_entries) != at_entries) is_stale_.assign(is_stale_.size(), true);
    for (size_t i = 0; i < blocks_.size(); i++) settled_[i] = facts_[i].in;
    return std::ranges::find(is_stale_, true) != is_stale_.end();
  }

  // Tells each function what its callers read after it. Returns whether any has learned something.
  bool spread_callers_needs() {
    bool has_changed = false;
    const auto keep_at_exit = [&](Function& function, Flags flags) {
      has_changed |= (flags & ~function.live_at_exit) != 0;
      function.live_at_exit |= flags;
    };
    Flags after_indirect_calls = 0;
    for (u32 index = 0; index < blocks_.size(); index++) {
      const Block& block = blocks_[index];
      const Function& own = program_.functions[block.function];
      if (block.is_guess || facts_[index].pads_after_call) continue;
      if (block.flow == Flow::indirect_call) {
        after_indirect_calls |= telling(after_call(block).live_in(own));
      } else if (block.flow == Flow::call && block.taken != kNone) {
        Function& callee = program_.functions[blocks_[block.taken].function];
        keep_at_exit(callee, (after_call(block) | (callee.is_plt_stub ? deliberate(index) : Fate())).live_in(own));
      } else if (block.flow != Flow::call && own.live_at_exit != 0) {
        program_.for_each_target(
            block, [&](u32 to) { keep_at_exit(program_.functions[blocks_[to].function], own.live_at_exit); });
      }
    }
    for (Function& function : program_.functions) {
      if (program_.can_escape(function)) keep_at_exit(function, after_indirect_calls);
    }
    return has_changed;
  }

  // A caller in another module may count on a function that returns a flag, or that changes none.
  void protect_from_unseen_callers() {
    for (Function& function : program_.functions) {
      if (!program_.can_escape(function)) continue;
      bool changes_flags = false;
      bool returns_flags = false;
      for (u32 index = function.first_block; index < function.end_block; index++) {
        const Block& block = blocks_[index];
        changes_flags = changes_flags || block.is_call() || block.flow == Flow::indirect_jump ||
                        std::ranges::any_of(program_.instructions_of(block),
                                            [](const Instruction& at) { return at.has(x86::kWritesFlags); });
        returns_flags |= block.flow == Flow::ret && facts_[index].is_deliberate;
      }
      if (returns_flags || !changes_flags) function.live_at_exit = x86::kAllFlags;
    }
  }

  void store_results() {
    for (u32 i = 0; i < program_.functions.size(); i++) {
      Function& function = program_.functions[i];
      function.live_at_jumps = at_jumps_[i].read | read_at_escaped_entries_ | function.live_at_exit;
      for (u32 index = function.first_block; index < function.end_block; index++) {
        const Fate out = facts_[index].out | deliberate(index);
        blocks_[index].live_in = facts_[index].body.then(out).live_in(function);
        blocks_[index].live_out = out.live_in(function);
      }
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
  std::vector<Facts> facts_;
  std::vector<Fate> settled_;   // at each block's start as of the last round, which is what other functions see
  std::vector<Fate> at_jumps_;  // for each function: at the blocks that an indirect jump may reach
  std::vector<bool> is_stale_;
  Flags read_at_escaped_entries_ = 0;
};

}  // namespace

void find_live_flags(Program& program) { Liveness(program).run(); }

}  // namespace tally::cfg
