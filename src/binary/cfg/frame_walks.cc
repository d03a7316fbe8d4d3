// Code that walks the chain of frame pointers reads return addresses, and must see the original ones:
//
//     mov rbx, [rdx + 0x78]      a signal handler takes rbp from its ucontext; other code copies its own rbp
//     mov rsi, [rbx + 8]         a return address, which gets converted
//     mov rbx, [rbx]             the next frame
//
// The same loop walks a linked list, so this follows where the pointer came from: through registers and local
// variables, and into the functions that get it as an argument. A false alarm costs only time.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/support/parallel.h"
#include "binary/cfg/passes.h"

namespace tally::cfg {
namespace {

using x86::Instruction;
using x86::Operand;
using x86::Operands;

constexpr i64 kRbpInContext = 0x78;
constexpr i64 kFirstRegisterInContext = 0x28;
constexpr int kMaxCallDepth = 2;

// A register's or a variable's value, as an offset from something that matters here.
struct Value {
  enum Origin : u8 { unknown, frame, context };

  Origin origin = unknown;
  i64 offset = 0;

  bool is(Origin wanted, i64 at) const { return origin == wanted && offset == at; }
  auto operator<=>(const Value&) const = default;
};
using Registers = std::array<Value, x86::kNoRegister + 1>;

// A function, and what it gets in its registers.
using Call = std::pair<u32, Registers>;

struct Findings {
  std::vector<u32> loads_of_returns;  // indexes into Program::instructions
  std::vector<Call> calls;            // that pass a frame or a context on
};

class WalkFinder {
 public:
  WalkFinder(const Program& program, const Call& call, Findings& findings)
      : program_(program), function_(program.functions[call.first]), registers_(call.second), findings_(findings) {}

  // In the order of addresses, since the values only need to be plausible.
  void run() {
    for (u32 index = function_.first_block; index < function_.end_block; index++) {
      const Block& block = program_.blocks[index];
      if (block.is_guess) continue;
      for (const Instruction& instruction : program_.instructions_of(block)) step(instruction);
      if (block.taken != kNone && program_.is_entry(block.taken)) follow_call(program_.blocks[block.taken]);
      if (!block.is_call()) continue;
      for (const x86::Register lost :
           {x86::rax, x86::rcx, x86::rdx, x86::rsi, x86::rdi, x86::r8, x86::r9, x86::r10, x86::r11}) {
        registers_[lost] = {};
      }
    }
  }

 private:
  bool is_variable(const x86::Memory& place) const {
    return place.index == x86::kNoRegister &&
           (place.base == x86::rsp || (place.base == x86::rbp && has_frame_pointer_));
  }

  Value address_of(const x86::Memory& place) const {
    const Value base = place.index == x86::kNoRegister ? registers_[place.base] : Value();
    return {base.origin, base.offset + place.displacement};
  }

  Value load(const Instruction& instruction, const x86::Memory& place) {
    const Value address = address_of(place);
    if (address.is(Value::frame, 8) && !instruction.has(x86::kHandlesReturn))
      findings_.loads_of_returns.push_back(static_cast<u32>(&instruction - program_.instructions.data()));
    if (address.is(Value::frame, 0) || address.is(Value::context, kRbpInContext)) return {Value::frame, 0};
    return is_variable(place) ? variables_[{place.base, place.displacement}] : Value();
  }

  void step(const Instruction& instruction) {
    if (instruction.stack == x86::StackEffect::set_frame && instruction.value == 0) {
      has_frame_pointer_ = true;
      registers_[x86::rbp] = {Value::frame, 0};
      return;
    }
    // An epilogue is often followed by more of the body.
    if (instruction.stack == x86::StackEffect::pop || instruction.stack == x86::StackEffect::leave) return;
    const Operands operands = program_.operands_of(instruction);
    const auto& [to, from] = operands.at;
    Value result;
    if (operands.is_word_load()) result = load(instruction, from.address);
    if (operands.is_word_arithmetic()) load(instruction, from.address);
    if (operands.operation == Operands::mov && from.kind == Operand::general_register && from.size == 8)
      result = registers_[from.reg];
    if (operands.operation == Operands::lea && !is_variable(from.address)) result = address_of(from.address);
    if (operands.operation == Operands::add && to.kind == Operand::general_register &&
        from.kind == Operand::immediate) {
      result = {registers_[to.reg].origin, registers_[to.reg].offset + from.value};
    }
    for (u8 reg = 0; reg < x86::kRip; reg++) {
      if (operands.writes(x86::Register{reg}))
        registers_[reg] = to.is(x86::Register{reg}) && reg != x86::rsp ? result : Value();
    }
    if (operands.operation == Operands::mov && to.kind == Operand::memory && is_variable(to.address)) {
      variables_[{to.address.base, to.address.displacement}] = result;
    }
  }

  void follow_call(const Block& entry) const {
    Registers arguments;
    bool has_any = false;
    for (const x86::Register reg : {x86::rdi, x86::rsi, x86::rdx, x86::rcx}) {
      if (registers_[reg].origin == Value::unknown) continue;
      const Value value = arguments[reg] = registers_[reg];
      has_any |=
          value.is(Value::frame, 0) || value.is(Value::context, 0) || value.is(Value::context, kFirstRegisterInContext);
    }
    if (has_any) findings_.calls.emplace_back(entry.function, arguments);
  }

  const Program& program_;
  const Function& function_;
  Registers registers_;
  std::map<std::pair<x86::Register, i32>, Value> variables_;
  Findings& findings_;
  bool has_frame_pointer_ = false;
};

// Decoding operands is slow, so the first test is on bytes: `mov reg, rbp` or `mov reg, [rbp]` after a frame is set up.
bool uses_frame_pointer_as_value(const Program& program, const Function& function) {
  const Block& last = program.blocks[function.end_block - 1];
  bool has_frame_pointer = false;
  for (u32 i = program.blocks[function.first_block].first; i < last.first + last.length; i++) {
    const Instruction& instruction = program.instructions[i];
    has_frame_pointer |= instruction.stack == x86::StackEffect::set_frame;
    if (!has_frame_pointer || instruction.stack != x86::StackEffect::none) continue;
    if (instruction.has(x86::kRbpSlot) && instruction.value == 0) return true;
    const Bytes bytes = instruction.length == 3 ? program.bytes_of(instruction) : Bytes();
    if (!bytes.empty() && (bytes[0] & 0xfe) == 0x48 && bytes[1] == 0x89 && (bytes[2] & 0xf8) == 0xe8) return true;
  }
  return false;
}

// For the function itself, or one that it calls.
bool may_read_context(const Program& program, const Function& function, const std::vector<u8>& reads_context) {
  for (u32 index = function.first_block; index < function.end_block; index++) {
    const u32 callee = program.blocks[index].taken;
    if (callee != kNone && reads_context[program.blocks[callee].function] != 0) return true;
  }
  return reads_context[program.blocks[function.first_block].function] != 0;
}

// A signal handler that wants a backtrace loads both rip and rbp from its ucontext.
bool has_loads_of_context(const Program& program, const Function& function) {
  using namespace std::string_view_literals;
  const Block& last = program.blocks[function.end_block - 1];
  const std::string_view code = to_text(program.image.code_at(function.address)).substr(0, function.size);
  bool loads_rbp = false;
  bool loads_rip = false;
  for (u32 i = program.blocks[function.first_block].first; i < last.first + last.length; i++) {
    const Instruction& instruction = program.instructions[i];
    const std::string_view bytes =
        code.substr(std::min<size_t>(instruction.address - function.address, code.size()), instruction.length);
    if (bytes.size() < 4 || instruction.has(x86::kRspSlot | x86::kWritesMemory)) continue;
    loads_rbp |= bytes.back() == kRbpInContext || bytes.back() == kRbpInContext - kFirstRegisterInContext;
    loads_rip |=
        bytes.ends_with("\xa8\0\0\0"sv) || bytes.ends_with("\x80\0\0\0"sv) || bytes.ends_with("\x83\xe8\x80"sv);
  }
  return loads_rbp && loads_rip;
}

// The functions that may start a walk.
std::vector<Call> first_calls(const Program& program) {
  const std::vector<Function>& functions = program.functions;
  std::vector<u8> reads_context(functions.size());
  std::vector<u8> uses_frame_pointer(functions.size());
  parallel_for(functions.size(), [&](size_t i) {
    reads_context[i] = has_loads_of_context(program, functions[i]) ? 1 : 0;
    uses_frame_pointer[i] = uses_frame_pointer_as_value(program, functions[i]) ? 1 : 0;
  });
  std::vector<Call> calls;
  for (u32 i = 0; i < functions.size(); i++) {
    const bool may_be_handler = program.marks.has(functions[i].address, kAddressTaken) &&
                                may_read_context(program, functions[i], reads_context);
    if (may_be_handler || uses_frame_pointer[i] != 0) calls.emplace_back(i, Registers());
    if (may_be_handler) calls.back().second[x86::rdx] = {Value::context, 0};
  }
  return calls;
}

}  // namespace

void find_frame_walks(Program& program) {
  std::vector<Call> calls = first_calls(program);
  std::set<Call> seen;
  for (int depth = 0; depth <= kMaxCallDepth; depth++) {
    std::vector<Findings> findings(calls.size());
    parallel_for(calls.size(), [&](size_t i) { WalkFinder(program, calls[i], findings[i]).run(); });
    calls.clear();
    for (const Findings& found : findings) {
      for (const u32 load : found.loads_of_returns) program.instructions[load].traits |= x86::kLoadsReturn;
      for (const Call& call : found.calls) {
        if (seen.insert(call).second) calls.push_back(call);
      }
    }
  }
}

}  // namespace tally::cfg
