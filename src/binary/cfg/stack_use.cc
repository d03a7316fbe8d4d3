// Follows rsp and rbp through each function, to find the code that would notice that it runs as a copy.
//
// Calls in the copy push the copy's addresses. A function that reads its return address must see the original one, and
// a `ret` to an address that no call pushed must be led back into the copy. The runtime converts by value, so a false
// alarm here costs only time.
#include <algorithm>

#include "base/support/parallel.h"
#include "binary/cfg/passes.h"
#include "binary/cfg/red_zone.h"

namespace tally::cfg {
namespace {

using x86::Flow;
using x86::Instruction;
using x86::Operand;
using x86::Operands;
using x86::StackEffect;

// Offsets from the slot of the return address.
using Height = std::optional<i64>;

struct Heights {
  Height rsp;
  Height rbp;

  Height slot_of(const Instruction& instruction) const {
    const Height base = instruction.has(x86::kRspSlot) ? rsp : instruction.has(x86::kRbpSlot) ? rbp : Height();
    return plus(base, instruction.value);
  }

  void step(const Instruction& instruction) {
    const Height old_rbp = rbp;
    if (instruction.has(x86::kWritesRbp)) rbp = {};
    switch (instruction.is_call_to_next() ? StackEffect::push : instruction.stack) {
      case StackEffect::none: break;
      case StackEffect::push: rsp = plus(rsp, -8); break;
      case StackEffect::pop: rsp = plus(rsp, 8); break;
      case StackEffect::adjust: rsp = plus(rsp, instruction.value); break;
      case StackEffect::set_frame: rbp = plus(rsp, instruction.value); break;
      case StackEffect::from_frame: rsp = plus(old_rbp, instruction.value); break;
      case StackEffect::leave: rsp = plus(old_rbp, 8); break;
      case StackEffect::unknown:
      case StackEffect::load: rsp = {}; break;
    }
  }

  static Height plus(Height height, i64 distance) { return height ? Height(*height + distance) : Height(); }
};

void convert_returns_of(Program& program, const Function& function) {
  for (u32 index = function.first_block; index < function.end_block; index++) {
    program.blocks[index].returns_elsewhere |= program.blocks[index].flow == Flow::ret;
  }
}

class StackTracer {
 public:
  StackTracer(Program& program, Function& function)
      : program_(program),
        function_(function),
        red_zone_(program, function),
        seen_(function.end_block - function.first_block) {}

  void run() {
    for (u32 index = function_.first_block; index < function_.end_block; index++) {
      if (program_.is_entry(index) || program_.marks.has(program_.blocks[index].address, kCalled)) {
        reach(index, {.rsp = 0});
      }
      if (program_.blocks[index].flow == Flow::call) reach(program_.blocks[index].taken, {.rsp = 0});
      for (const Instruction& instruction : program_.instructions_of(program_.blocks[index])) note_shape(instruction);
    }
    drain();
    for (u32 index = function_.first_block; index < function_.end_block; index++) {
      reach(index, {});
      drain();
    }
    // Compilers use the red zone only in functions that call nothing.
    function_.uses_red_zone |= refers_to_stack_ && !has_calls_;
    red_zone_.mark_calls();
    if (function_.handles_return) mark_what_follows_handling();
    if (function_.handles_return || function_.switches_stack || points_at_return_)
      convert_returns_of(program_, function_);
  }

 private:
  void note_shape(const Instruction& instruction) {
    // Go compares an address below rsp with the end of its stack, and never goes there. libffi does read through one.
    const bool is_only_compared = instruction.has(x86::kLoadsAddress) &&
                                  &instruction != &program_.instructions.back() &&
                                  (&instruction)[1].has(x86::kOnlySetsFlags);
    function_.uses_red_zone |= instruction.has(x86::kRspSlot) && instruction.value < 0 && !is_only_compared &&
                               instruction.stack != StackEffect::adjust;
    // A guess may well be code that runs, so it counts above. But it is no evidence for the following.
    if (instruction.has(x86::kGuess)) return;
    has_calls_ |= instruction.flow == Flow::call || instruction.flow == Flow::indirect_call;
    has_frame_pointer_ |= instruction.stack == StackEffect::set_frame;
    refers_to_stack_ |= instruction.has(x86::kExposesRsp);
    returns_ |= instruction.flow == Flow::ret;
    restores_frame_ |= restores_frame(instruction);
  }

  static bool restores_frame(const Instruction& instruction) {
    return instruction.stack == StackEffect::leave || instruction.stack == StackEffect::from_frame;
  }

  void reach(u32 block, Heights heights) {
    if (!function_.holds(block) || seen_[block - function_.first_block]) return;
    seen_[block - function_.first_block] = true;
    work_.emplace_back(block, heights);
  }

  void drain() {
    // What follows a call that never returns is no successor, so other ways to a block come first.
    while (!work_.empty() || !after_calls_.empty()) {
      if (work_.empty()) {
        reach(after_calls_.back().first, after_calls_.back().second);
        after_calls_.pop_back();
        continue;
      }
      auto [index, heights] = work_.back();
      work_.pop_back();
      const Block& block = program_.blocks[index];
      trace(index, heights);
      if (block.is_call()) {
        if (function_.holds(block.next)) note_check_of_return(program_.blocks[block.next]);
        after_calls_.emplace_back(block.next, heights);
        continue;
      }
      program_.for_each_target(block, [this, after = heights](u32 target) { reach(target, after); });
    }
  }

  void trace(u32 index, Heights& heights) {
    Block& block = program_.blocks[index];
    const std::span code = std::span(program_.instructions).subspan(block.first, block.length);
    Heights in_block{.rsp = 0};
    Height last_stored;
    for (size_t i = 0; i < code.size(); i++) {
      Instruction& instruction = code[i];
      note_use_of_red_zone(index, instruction, heights);
      note_use_of_return(instruction, heights);
      if (instruction.stack == StackEffect::load && !block.is_guess && is_switch(code.subspan(i))) {
        function_.switches_stack = true;
      }
      if (instruction.has(x86::kWritesMemory) && instruction.has(x86::kRspSlot) && !is_fence(instruction)) {
        last_stored = in_block.slot_of(instruction);
      }
      heights.step(instruction);
      in_block.step(instruction);
      if (instruction.stack == StackEffect::push || instruction.is_call_to_next()) last_stored = in_block.rsp;
    }
    block.ends_at_return_address = heights.rsp == 0;
    block.returns_elsewhere =
        block.flow == Flow::ret && (heights.rsp.value_or(0) != 0 || (last_stored && last_stored == in_block.rsp));
  }

  void mark_what_follows_handling() {
    std::vector<u32> work;
    for (u32 index = function_.first_block; index < function_.end_block; index++) {
      const auto handles = [](const Instruction& instruction) { return instruction.has(x86::kHandlesReturn); };
      if (std::ranges::any_of(program_.instructions_of(program_.blocks[index]), handles)) work.push_back(index);
    }
    while (!work.empty()) {
      const u32 index = work.back();
      work.pop_back();
      if (!function_.holds(index) || program_.blocks[index].follows_handling) continue;
      program_.blocks[index].follows_handling = true;
      program_.for_each_target(program_.blocks[index], [&](u32 target) { work.push_back(target); });
    }
  }

  // `lock or [rsp], 0`
  bool is_fence(const Instruction& instruction) const { return program_.bytes_of(instruction)[0] == 0xf0; }

  void note_use_of_red_zone(u32 block, const Instruction& instruction, const Heights& heights) {
    if (instruction.has(x86::kLoadsAddress)) return;
    const Height slot = heights.slot_of(instruction);
    const i64 depth = slot && heights.rsp ? *heights.rsp - *slot : 0;
    if (depth <= 0) return;
    function_.uses_red_zone = true;
    if (has_calls_) red_zone_.note(block, instruction, depth);
  }

  void note_use_of_return(Instruction& instruction, const Heights& heights) {
    // Whoever gets this pointer may store another address there. With rsp as its base, it is mostly an array's end.
    points_at_return_ |=
        instruction.has(x86::kLoadsAddress) && instruction.has(x86::kRbpSlot) && heights.slot_of(instruction) == 0;
    const bool pops_it = instruction.stack == StackEffect::pop && heights.rsp == 0;
    const Height slot = instruction.has(x86::kLoadsAddress) ? Height() : heights.slot_of(instruction);
    if (!pops_it && (slot != 0 || is_fence(instruction) || instruction.flow != Flow::next)) return;
    if (program_.operands_of(instruction).is_word_load()) {
      instruction.traits |= x86::kLoadsReturn;
    } else {
      instruction.traits |= x86::kHandlesReturn;
      function_.handles_return = true;
    }
  }

  // With -mspeculative-load-hardening, LLVM copies rsp after each call, and checks that the call came back to the
  // right place. If not, it makes every pointer invalid.
  void note_check_of_return(const Block& block) {
    const std::span code = std::span(program_.instructions).subspan(block.first, block.length);
    const auto below_rsp = std::ranges::find_if(code, [](const Instruction& instruction) {
      return instruction.stack != StackEffect::none || (instruction.has(x86::kRspSlot) && instruction.value < 0);
    });
    if (below_rsp == code.end() || below_rsp->stack != StackEffect::none || below_rsp->value != -8 ||
        below_rsp->has(x86::kWritesMemory | x86::kLoadsAddress)) {
      return;
    }
    const auto copies_rsp = [](const Instruction& instruction) { return instruction.has(x86::kExposesRsp); };
    if (std::ranges::any_of(code, copies_rsp)) below_rsp->traits |= x86::kRereadsReturn;
  }

  // A function with a frame pointer also loads rsp for alloca and its undoing, and then goes on as usual.
  bool is_switch(std::span<const Instruction> code) const {
    // It must restore rsp from rbp before it returns. OCaml's functions have a frame pointer, and do not.
    if (!function_.is_part && (!has_frame_pointer_ || (returns_ && !restores_frame_))) return true;
    // That takes rsp from a register or from the frame, which LLVM may address by rbx. Go's mcall has it elsewhere.
    const Operand source = program_.operands_of(code.front()).at[1];
    const x86::Register base = source.address.base;
    if (source.kind == Operand::memory && base != x86::rbp && base != x86::rsp && base != x86::rbx) return true;
    return std::ranges::none_of(code, restores_frame) &&
           (code.back().flow == Flow::ret || code.back().flow == Flow::indirect_jump);
  }

  Program& program_;
  Function& function_;
  RedZoneLiveness red_zone_;
  std::vector<bool> seen_;
  std::vector<std::pair<u32, Heights>> work_;
  std::vector<std::pair<u32, Heights>> after_calls_;
  bool has_calls_ = false;
  bool has_frame_pointer_ = false;
  bool refers_to_stack_ = false;
  bool points_at_return_ = false;
  bool returns_ = false;
  bool restores_frame_ = false;
};

// A switch of stacks may end in another function: glibc's setcontext has a new FDE for its last two instructions.
void follow_switches(Program& program) {
  for (const Block& block : program.blocks) {
    if (!program.functions[block.function].switches_stack || block.is_guess) continue;
    if (block.is_call()) continue;
    for (const u32 target : {block.taken, block.next}) {
      if (target == kNone) continue;
      Function& other = program.functions[program.blocks[target].function];
      if (other.switches_stack || other.is_plt_stub) continue;
      other.switches_stack = true;
      other.is_part |= other.name.empty() && !program.marks.has(other.address, kCalled) && !program.can_escape(other);
      convert_returns_of(program, other);
    }
  }
}

// `push ADDRESS; jmp f` is a call whose return address is an original one.
void find_calls_by_hand(Program& program) {
  constexpr u32 kOverlappingInstructions = 4;
  for (const Block& block : program.blocks) {
    if (block.flow != Flow::jump || block.taken == kNone || !program.is_entry(block.taken)) continue;
    const u32 jump = block.first + block.length - 1;
    for (u32 i = jump - std::min(jump, kOverlappingInstructions); i < jump; i++) {
      const Instruction& before = program.instructions[i];
      if (before.stack != StackEffect::push || before.end() != program.instructions[jump].address) continue;
      convert_returns_of(program, program.functions[program.blocks[block.taken].function]);
    }
  }
}

}  // namespace

void trace_stack_use(Program& program) {
  parallel_for(program.functions.size(), [&](size_t i) { StackTracer(program, program.functions[i]).run(); });
  follow_switches(program);
  find_calls_by_hand(program);
  share_red_zones(program);
}

}  // namespace tally::cfg
