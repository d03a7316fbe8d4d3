// Divides the instructions into functions. FDEs and symbols are believed. Where they are silent, a function starts
// at a call's target, at an address that is taken, or where a jump lands after crossing another function's start.
#include <algorithm>

#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

using x86::Flow;
using x86::Instruction;

class FunctionFinder {
 public:
  explicit FunctionFinder(Program& program) : program_(program), image_(program.image), marks_(program.marks) {}

  void run() {
    add_evident_starts();
    add_tail_call_targets();
    std::vector<Function>& functions = program_.functions;
    for (size_t i = 0; i < functions.size(); i++) {
      const u32 room = static_cast<u32>(image_.code_at(functions[i].address).size());
      const u32 to_next = i + 1 < functions.size() ? functions[i + 1].address - functions[i].address : room;
      functions[i].size = std::min({functions[i].size == 0 ? room : functions[i].size, room, to_next});
      if (functions[i].name.empty() || image_.is_plt(functions[i].address)) name_if_stub(functions[i]);
    }
  }

 private:
  // Whether control runs into instruction `i` from above, other than after a call that may never return.
  bool is_fallen_into(u32 i) const {
    const std::vector<Instruction>& code = program_.instructions;
    for (; i > 0 && code[i - 1].end() == code[i].address; i--) {
      const Instruction& before = code[i - 1];
      if (!before.goes_on() || before.flow == Flow::call || before.flow == Flow::indirect_call) return false;
      if (!before.has(x86::kPadding)) return true;
    }
    return false;
  }

  // The loader's resolver starts with words already pushed, as a split-off part does, but is reached by its address.
  bool is_entered_like_a_function(u32 address) const {
    return marks_.has(address, kCalled) ||
           (marks_.has(address, kAddressTaken) && !marks_.has(address, kJumpedTo | kInTable));
  }

  // The half of `clone` that the child runs has an FDE of its own, and no name.
  bool is_part(const DeclaredStart& start) const {
    const bool starts_child =
        start.is_outermost && start.name.empty() && !start.is_exported && marks_.has(start.address, kJumpedTo);
    return (start.is_part || starts_child) && !is_entered_like_a_function(start.address);
  }

  bool is_undeclared_start(u32 i, bool is_first_after_declared) const {
    const Instruction& instruction = program_.instructions[i];
    const u32 address = instruction.address;
    if (marks_.has(address, kCalled)) return true;
    if (instruction.has(x86::kPadding) || is_fallen_into(i)) return false;
    if (marks_.has(address, kAddressTaken) && !marks_.has(address, kInTable)) return true;
    return is_first_after_declared && !instruction.has(x86::kGuess);
  }

  void add_evident_starts() {
    auto declared = image_.starts.begin();
    auto section = image_.code.begin();
    u32 covered_to = 0;
    bool follows_declared = false;
    for (u32 i = 0; i < program_.instructions.size(); i++) {
      const Instruction& instruction = program_.instructions[i];
      const u32 address = instruction.address;
      bool starts_section = false;
      for (; section != image_.code.end() && section->begin <= address; ++section) starts_section = true;
      while (declared != image_.starts.end() && declared->address < address) ++declared;

      if (declared != image_.starts.end() && declared->address == address) {
        program_.functions.push_back({.address = address,
                                      .size = declared->end - address,
                                      .name = std::string(declared->name),
                                      .is_declared = declared->is_certain,
                                      .is_part = is_part(*declared),
                                      .is_exported = declared->is_exported,
                                      .is_finalizer = declared->is_finalizer});
        covered_to = std::max(covered_to, declared->end);
        follows_declared = declared->end > address;
      } else if (starts_section ||
                 (image_.is_plt(address) ? is_stub_start(i)
                                         : address >= covered_to && is_undeclared_start(i, follows_declared))) {
        program_.functions.push_back({.address = address});
        follows_declared = false;
      } else if (address >= covered_to && !instruction.has(x86::kPadding | x86::kGuess) && follows_declared) {
        // The function goes on beyond its declared end.
        program_.functions.back().size = 0;
        follows_declared = false;
      }
    }
  }

  // One FDE covers all of a PLT. The lazy half of an entry belongs to the entry.
  bool is_stub_start(u32 i) const {
    const Instruction& first = program_.instructions[i];
    if (marks_.has(first.address, kCalled)) return true;
    const Instruction* jump = stub_jump(i);
    // Code of the large model finds its stubs by arithmetic, which leaves no mark.
    return jump != nullptr && (marks_.has(first.address, kJumpedTo | kAddressTaken) ||
                               (!first.has(x86::kPadding | x86::kGuess) && !is_fallen_into(i) &&
                                !image_.import_at(jump->target()).empty()));
  }

  // The jump of a stub that is `jmp [GOT]`, perhaps after an endbr64 or the loading of an index.
  const Instruction* stub_jump(u32 i) const {
    const std::vector<Instruction>& code = program_.instructions;
    for (const u32 end = i + 3; i < end && i < code.size(); i++) {
      if (code[i].flow == Flow::indirect_jump && code[i].has(x86::kRipRelative)) return &code[i];
      // A retpoline loads the target, and calls code that returns to it.
      const bool is_retpoline =
          image_.is_plt(code[i].address) && code[i].has(x86::kRipRelative) && code[i].stack == x86::StackEffect::none &&
          program_.instruction_at(code[i].end()) != kNone && code[program_.instruction_at(code[i].end())].has_target();
      if (is_retpoline) return &code[i];
      if (code[i].flow != Flow::next || code[i].stack != x86::StackEffect::none) break;
    }
    return nullptr;
  }

  void name_if_stub(Function& function) const {
    const bool can_be_stub = image_.is_plt(function.address) || image_.file.sections().empty();
    const Instruction* jump = can_be_stub ? stub_jump(program_.instruction_at(function.address)) : nullptr;
    if (jump == nullptr) return;
    function.is_plt_stub = true;
    function.is_declared = true;
    function.is_part = false;
    const std::string_view import = image_.import_at(jump->target());
    if (!import.empty()) function.name = std::string(import) + "@plt";
  }

  size_t function_of(u32 address) const {
    const std::vector<Function>& functions = program_.functions;
    return std::ranges::upper_bound(functions, address, {}, &Function::address) - functions.begin() - 1;
  }

  void add_tail_call_targets() {
    std::vector<Function>& functions = program_.functions;
    std::vector<u32> far_targets;
    std::vector<u32> near_targets;
    auto own = functions.begin();
    for (const Instruction& jump : program_.instructions) {
      if ((jump.flow != Flow::jump && jump.flow != Flow::branch) || jump.has(x86::kGuess)) continue;
      if (!marks_.has(jump.target(), kInstruction)) continue;
      while (own + 1 != functions.end() && own[1].address <= jump.address) ++own;
      const bool stays =
          jump.target() >= own->address && (own + 1 == functions.end() || jump.target() < own[1].address);
      const size_t home = stays ? own - functions.begin() : function_of(jump.target());
      const u32 distance = jump.target() - functions[home].address;
      if (distance == 0 || distance < functions[home].size || image_.is_plt(jump.target())) continue;
      (stays ? near_targets : far_targets).push_back(jump.target());
    }
    std::ranges::sort(near_targets);
    std::ranges::sort(far_targets);
    far_targets.erase(std::unique(far_targets.begin(), far_targets.end()), far_targets.end());
    for (const u32 target : far_targets) {
      if (std::ranges::binary_search(near_targets, target) || marks_.has(target, kInTable)) continue;
      if (!is_fallen_into(program_.instruction_at(target))) functions.push_back({.address = target});
    }
    std::ranges::sort(functions, {}, &Function::address);
  }

  Program& program_;
  const Image& image_;
  const Marks& marks_;
};

}  // namespace

void find_functions(Program& program) { FunctionFinder(program).run(); }

}  // namespace tally::cfg
