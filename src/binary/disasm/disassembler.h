// Machine code as text, with the few facts about each instruction that views need. It hides which CPU it is for.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "binary/elf/file.h"

namespace tally::disasm {

enum class Syntax : u8 { intel, att };

inline Syntax syntax_named(std::string_view name) { return name == "att" ? Syntax::att : Syntax::intel; }

// Where control goes. A conditional instruction may go on to the next one instead.
enum class Flow : u8 { next, jump, call, ret, stop };

// The rows of the instruction mix. An instruction is in the first that fits.
enum class Category : u8 { call, ret, branch, vector, store, load, other };

// Memory at a constant distance from the stack or frame pointer.
struct StackOperand {
  enum class Use : u8 { load, store, update, address };

  u32 base = 0;  // a DWARF register number
  i64 offset = 0;
  Use use = Use::load;
};

struct Instruction {
  u64 address = 0;
  u32 length = 0;
  std::string mnemonic;  // with its prefixes
  std::string operands;
  Flow flow = Flow::next;
  bool is_conditional = false;
  Category category = Category::other;
  std::optional<u64> target;     // of a direct jump or call
  std::optional<u64> reference;  // the address of a memory operand that needs no register
  std::optional<StackOperand> stack_operand;
  i64 stack_growth = 0;  // the constant by which a push or a subtraction lowers the stack pointer
};

// Whether compilers and linkers fill gaps with this instruction.
inline bool is_padding(const Instruction& instruction) {
  return instruction.mnemonic.find("nop") != std::string::npos || instruction.mnemonic == "int3";
}

// What a conditional instruction tests. Two that test opposite things, as `je` and `jne` do, have one name.
struct Condition {
  std::string name;
  bool is_opposite = false;
};

Condition condition_of(const Instruction& instruction);

class Disassembler {
 public:
  virtual ~Disassembler() = default;

  // Nothing if `code` starts with no valid instruction. Decode in order, as a Thumb IT block changes what follows.
  virtual std::optional<Instruction> decode(Bytes code, u64 address) = 0;

  // Instructions start at multiples of this.
  virtual u32 alignment() const = 0;
  // Registers go by their DWARF numbers.
  virtual u32 stack_pointer() const = 0;
  virtual std::string register_name(u32 number) const = 0;
};

// Fails for a CPU other than x86-64, Arm (Thumb), AArch64 and RISC-V. `syntax` matters on x86-64 only.
std::unique_ptr<Disassembler> make_disassembler(const elf::File& file, Syntax syntax);

}  // namespace tally::disasm
