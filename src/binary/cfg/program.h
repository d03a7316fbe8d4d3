// A module's code as instructions, functions and basic blocks.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "binary/cfg/image.h"
#include "binary/x86/instruction.h"
#include "binary/x86/operands.h"

namespace tally::cfg {

constexpr u32 kNone = ~u32{0};
constexpr u32 kMaxBlockLength = 200;

// What is known of a byte of code.
enum Mark : u8 {
  kInstruction = 1 << 0,  // one starts here
  kCovered = 1 << 1,      // part of an instruction that is no guess
  kLeader = 1 << 2,       // a block starts here
  kCalled = 1 << 3,
  kJumpedTo = 1 << 4,
  kAddressTaken = 1 << 5,
  kInTable = 1 << 6,  // the target of a known jump table
  kReadAsData = 1 << 7,
};

class Marks {
 public:
  explicit Marks(const Image& image) : begin_(image.code.front().begin), bytes_(image.code.back().end - begin_) {}

  bool has(u32 address, u8 any_of) const {
    return address - begin_ < bytes_.size() && (bytes_[address - begin_] & any_of) != 0;
  }
  void set(u32 address, u8 marks) {
    if (address - begin_ < bytes_.size()) bytes_[address - begin_] |= marks;
  }

 private:
  u32 begin_;
  std::vector<u8> bytes_;
};

// An indirect jump whose target is loaded from a constant table.
struct JumpTable {
  u32 jump = 0;  // indexes into Program::instructions; the same for `jmp [table + index * 8]`
  u32 load = 0;
  u32 address = 0;
  x86::Memory operand;         // of the load
  bool is_relative = false;    // entries are 32-bit offsets from the table
  bool base_is_known = false;  // else `address` is only likely, and must be checked when the code runs
  std::vector<u32> targets;    // addresses until blocks are built, then blocks; the table may go on beyond them
};

struct Block {
  u32 address = 0;
  u32 first = 0;  // an index into Program::instructions
  u32 function = 0;
  u32 taken = kNone;  // the block that a direct jump or call leads to, if its target was decoded
  u32 next = kNone;   // the block at the following address, if control can go there
  u32 table = kNone;  // an index into Program::tables
  u8 length = 0;      // in instructions
  x86::Flow flow = x86::Flow::next;
  x86::Flags live_in = 0;
  x86::Flags live_out = 0;  // after the last instruction; for a call, on entering the callee
  bool is_guess : 1 = false;
  bool is_landing_pad : 1 = false;
  bool returns_elsewhere : 1 = false;       // its `ret` may find an original address on the stack
  bool ends_at_return_address : 1 = false;  // rsp is as on entry to the function, as for a tail call
  bool follows_handling : 1 = false;        // direct branches lead here from a use of the return address
  bool keeps_red_zone : 1 = false;          // it ends in a call during which a value below rsp is live

  bool is_call() const { return flow == x86::Flow::call || flow == x86::Flow::indirect_call; }
};

struct Function {
  u32 address = 0;
  u32 size = 0;
  std::string name;
  u32 first_block = 0;  // it starts at `address`
  u32 end_block = 0;
  x86::Flags live_at_exit = 0;
  x86::Flags live_at_jumps = 0;  // at indirect jumps with no table
  bool is_declared : 1 = false;  // an FDE or a symbol vouches that this is code
  bool is_part : 1 = false;
  bool is_exported : 1 = false;
  bool is_finalizer : 1 = false;
  bool is_plt_stub : 1 = false;
  bool uses_red_zone : 1 = false;
  bool keeps_callers_red_zone : 1 = false;  // not even its returns and tail calls may write below rsp
  bool handles_return : 1 = false;
  bool switches_stack : 1 = false;

  bool holds(u32 block) const { return block >= first_block && block < end_block; }
};

struct Program {
  explicit Program(const elf::File& file) : image(file), marks(image) {}

  std::span<const x86::Instruction> instructions_of(const Block& block) const {
    return std::span(instructions).subspan(block.first, block.length);
  }
  const x86::Instruction& last_of(const Block& block) const { return instructions[block.first + block.length - 1]; }
  Bytes bytes_of(const x86::Instruction& instruction) const {
    return image.code_at(instruction.address).first(instruction.length);
  }
  x86::Operands operands_of(const x86::Instruction& instruction) const {
    return x86::operands_of(bytes_of(instruction));
  }
  // The blocks that it calls, jumps to or runs into, as far as they are known.
  template <typename Visit>
  void for_each_target(const Block& block, const Visit& visit) const {
    for (const u32 target : {block.taken, block.next}) {
      if (target != kNone) visit(target);
    }
    if (block.table == kNone) return;
    for (const u32 target : tables[block.table].targets) visit(target);
  }
  // For a block that ends in `ret`.
  bool pops_arguments(const Block& block) const {
    return last_of(block).length > 2 || bytes_of(last_of(block)).back() != 0xc3;
  }
  // The symbol that the block's last instruction calls or jumps to through the GOT; empty if there is none.
  std::string_view imported_target(const Block& block) const;
  // The same, or the function that it calls or jumps to directly, with no "@plt".
  std::string_view callee_name(const Block& block) const;
  // kNone unless one starts there.
  u32 instruction_at(u32 address) const;
  u32 block_at(u32 address) const;
  // Whether the block starts a function that has a frame of its own.
  bool is_entry(u32 block) const {
    const Function& function = functions[blocks[block].function];
    return function.first_block == block && !function.is_part;
  }
  bool can_escape(const Function& function) const {
    return function.is_exported || marks.has(function.address, kAddressTaken);
  }

  Image image;
  Marks marks;
  std::vector<x86::Instruction> instructions;  // by address; they may overlap
  std::vector<JumpTable> tables;               // by jump
  std::vector<Function> functions;             // by address
  std::vector<Block> blocks;                   // by address
  u64 undecoded_bytes = 0;
};

// Runs the passes of cfg/passes.h.
void analyse(Program& program);

}  // namespace tally::cfg
