// Assembles one fragment of code. Jumps to its own labels take the short form where they reach; every other address
// is left as a fixup for the caller to resolve.
#pragma once

#include <initializer_list>
#include <vector>

#include "binary/x86/instruction.h"
#include "binary/x86/operands.h"

namespace tally::x86 {

// The meaning of `kind` and `id` is the caller's.
struct Reference {
  u8 kind = 0;
  u32 id = 0;
  i32 addend = 0;
};

// A 32-bit field.
struct Fixup {
  u32 offset = 0;
  u8 kind = 0;
  i8 end_distance = -1;  // for a relative field, the bytes between it and the end of its instruction; else -1
  u32 id = 0;
  i32 addend = 0;
};

constexpr u8 kGsPrefix = 0x65;

// The opcode bytes of an instruction with a ModRM byte.
struct Opcode {
  u8 byte;
  bool is_wide = true;      // REX.W
  bool is_escaped = false;  // 0x0f comes before it
};

class Assembler {
 public:
  // Positions count every jump as long. finish() fixes their sizes, and offset_of() then converts.
  u32 position() const { return static_cast<u32>(bytes_.size()); }
  u32 new_label();
  void bind(u32 label) { labels_[label] = position(); }

  void append(Bytes bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }
  void append(std::initializer_list<u8> bytes) { append(Bytes(bytes.begin(), bytes.size())); }
  void append32(u32 value);
  // Appends a field, or marks the one at `at`.
  void absolute(Reference to);
  void relative(Reference to) { append32(0), relative_at(position() - 4, 0, to); }
  void relative_at(u32 at, int end_distance, Reference to);

  // `reg` is a register or an opcode extension. With `to`, the displacement is that reference.
  void with_memory(Opcode opcode, u8 reg, const Memory& memory, const Reference* to = nullptr, int immediate_size = 0);
  void with_register(Opcode opcode, u8 reg, Register operand);
  // Arithmetic on a whole word, with the shortest form of the constant.
  void with_constant(u8 extension, Register operand, i32 constant);
  void add(const Memory& memory, i32 constant, const Reference* to = nullptr);
  void load_byte(Register to, const Memory& from) { with_memory({0xb6, false, true}, to, from); }
  void push(Register reg) { with_opcode_register(0x50, reg); }
  void push(Reference constant) { append({0x68}), absolute(constant); }
  void pop(Register reg) { with_opcode_register(0x58, reg); }
  // Leaves the flags alone.
  void move_rsp(i32 distance) { with_memory({0x8d}, rsp, {.base = rsp, .displacement = distance}); }

  void call(Reference to) { append({0xe8}), relative(to); }
  void jump(Condition condition, Reference to);
  void jump(Condition condition, u32 label);
  // `jrcxz` past the code of `write`, which is short and has no jump to a label.
  template <typename Write>
  void skip_if_rcx_is_zero(const Write& write) {
    append({0xe3, 0});
    const u32 start = position();
    write();
    bytes_[start - 1] = static_cast<u8>(position() - start);
  }
  // Pads with no-ops to a multiple of `alignment` from the fragment's start, if that takes at most `max_padding`.
  void align(u8 alignment, u8 max_padding);

  struct Code {
    std::vector<u8> bytes;
    std::vector<Fixup> fixups;
  };
  Code finish();
  u32 offset_of(u32 position) const;
  u32 offset_of_label(u32 label) const { return offset_of(labels_[label]); }

 private:
  // Code whose size is not yet fixed.
  struct Elastic {
    u32 position;
    u32 label;  // or the alignment
    u8 condition;
    u8 reserved_size;
    u8 size;
    bool is_padding;
    u32 shrinkage_before;
  };

  void append_constant(i32 constant);
  void with_opcode_register(u8 opcode, Register reg);
  void index_elastics();
  void lay_out();
  bool widen_jumps();
  void write(const Elastic& elastic, std::vector<u8>& out) const;

  std::vector<u8> bytes_;
  std::vector<Fixup> fixups_;
  std::vector<u32> labels_;
  std::vector<Elastic> elastics_;
  std::vector<u32> first_elastics_;  // for each few positions, the number of elastics before them
};

}  // namespace tally::x86
