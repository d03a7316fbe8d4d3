// One function's code joined with its counts and its source lines: what `annotate` and `html` both show.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "binary/disasm/disassembler.h"
#include "binary/symbols/binary.h"
#include "profile/model/profile.h"

namespace tally::annotate {

constexpr u32 kNoBlock = ~u32{0};

// Where a jump or call goes.
struct Destination {
  ModuleId module = kNoModule;
  u64 address = 0;
  u64 count = 0;
  u32 block = kNoBlock;  // for a jump within the function
  std::string name;      // otherwise
};

struct Row {
  disasm::Instruction instruction;
  bool is_data = false;
  u32 block = kNoBlock;  // data and padding are in none
  u64 count = 0;
  u64 taken = 0;
  u64 went_on = 0;                           // to the next instruction
  std::vector<Destination> destinations;     // the most frequent first
  std::string reference;                     // the name of what a memory operand refers to
  std::vector<symbols::SourceFrame> frames;  // outermost first
};

struct Successor {
  u32 block = 0;
  u64 count = 0;
};

// Rows [first, end), which all have one count.
struct BasicBlock {
  u32 first = 0;
  u32 end = 0;
  u64 count = 0;
  std::vector<Successor> successors;
  u32 loop_depth = 0;
  bool is_loop_header = false;
};

struct Listing {
  ModuleId module = kNoModule;
  Function function;
  const symbols::Binary* binary = nullptr;
  disasm::Disassembler* disassembler = nullptr;
  u64 size = 0;                  // in bytes
  bool has_stated_size = false;  // without one, only what ran is listed
  u64 instructions = 0;          // run
  std::vector<Row> rows;
  std::vector<BasicBlock> blocks;

  // The instruction that starts at `address`, or null.
  const Row* row_at(u64 address) const;
};

// Its listings point into it and into `binaries`.
class Lister {
 public:
  Lister(const Profile& profile, symbols::Binaries& binaries, disasm::Syntax syntax)
      : profile_(profile), binaries_(binaries), syntax_(syntax) {}

  // Fails if the module's file is missing or does not match.
  Listing list(ModuleId module, const Function& function);

 private:
  disasm::Disassembler& disassembler_for(ModuleId module);
  std::string name_of_code(ModuleId module, u64 address);
  void name_operands(Listing& listing);

  const Profile& profile_;
  symbols::Binaries& binaries_;
  disasm::Syntax syntax_;
  std::map<ModuleId, std::unique_ptr<disasm::Disassembler>> disassemblers_;
};

// What to say beside an instruction: "B4, taken 12.5%", or "malloc@plt", or "3 targets".
std::string remark_on(const Row& row);

// "B4", or the name.
std::string label_of(const Destination& destination);

}  // namespace tally::annotate
