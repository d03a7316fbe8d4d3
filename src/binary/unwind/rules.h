// An FDE's program, run: for each address, how to find the caller's frame and registers. Copied code is laid out
// anew, so its programs are written from these rules rather than patched.
#pragma once

#include <array>
#include <vector>

#include "binary/unwind/frame_table.h"

namespace tally::unwind {

// DWARF's numbers for x86-64.
constexpr u8 kFramePointer = 6;
constexpr u8 kStackPointer = 7;
constexpr u8 kReturnAddress = 16;

struct Rule {
  enum Kind : u8 { same, undefined, at_offset, is_offset, in_register, at_expression, is_expression };

  Kind kind = same;
  u8 base = 0;    // the register of the CFA rule
  i32 value = 0;  // an offset from the CFA, a register, or an index into FrameRules::expressions

  bool operator==(const Rule&) const = default;
};

struct Row {
  u64 address = 0;
  Rule frame;  // the CFA: is_offset from `base`, or is_expression
  std::array<Rule, kReturnAddress + 1> registers;
  u32 pushed_arguments = 0;

  // As just after a call.
  bool is_entry_frame() const { return frame == Rule{Rule::is_offset, kStackPointer, 8}; }
};

struct FrameRules {
  std::vector<Row> rows;  // by address; never empty
  std::vector<Bytes> expressions;

  // Also resolves the PLT's rule, which depends on the address itself.
  Row at(u64 address) const;
  // The addresses around this one for which at() gives the same rules.
  std::pair<u64, u64> extent_at(u64 address) const;
};

// Stops after the row that holds `last_address`. Fails on a damaged program.
FrameRules run_program(const Cie& cie, const Fde& fde, u64 last_address = ~u64{0});

// Writes a program for a CIE that has no instructions and alignment factors of 1.
class ProgramWriter {
 public:
  // Offsets never go back. The row's expressions are those of `rules`.
  void set(u32 offset, const Row& row, const FrameRules& rules);
  // Unwinding ends here, since no rule describes the code.
  void set_unknown(u32 offset);
  std::vector<u8> release() { return out_.release(); }

 private:
  void advance(u32 offset);
  void write_expression(const Rule& rule, const FrameRules& rules);
  void write_frame_rule(const Rule& rule, const FrameRules& rules);
  void write_register_rule(u8 number, const Rule& rule, const FrameRules& rules);

  ByteWriter out_;
  Row row_;
  u32 offset_ = 0;
};

}  // namespace tally::unwind
