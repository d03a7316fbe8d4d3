// Counts by source position: the tree that both LLVM's sample profiles and GCC's AutoFDO files hold.
//
// A compiler reads the profile before it has made any code, so it knows a place only by its function and by how many
// lines lie between the two. That survives edits elsewhere in the file. Code that was inlined hangs under the position
// of its call, which lets the compiler repeat the inlining and give each copy its own counts.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "views/pgo/exported_modules.h"

namespace tally::pgo {

enum class Compiler : u8 { clang, gcc, other };

struct Position {
  u32 line_offset = 0;
  u32 discriminator = 0;  // tells apart the blocks of one line

  auto operator<=>(const Position&) const = default;
};

struct PositionCounts {
  u64 count = 0;  // the greatest count of its instructions
  std::map<std::string, u64> callees;
};

// A function, or one inlined copy of it.
struct Instance {
  u64 entries = 0;       // 0 for an inlined copy
  u64 instructions = 0;  // run in it, and in all that is inlined into it
  std::map<Position, PositionCounts> body;
  std::map<std::pair<Position, std::string>, Instance> inlined;  // by call and callee
};

struct SampleTree {
  std::map<std::string, Instance> functions;  // by linkage name
  u64 attributed = 0;                         // instructions run
};

// Reads discriminators as `consumer` does, and warns of build flags that are missing. Fails if no code has a line.
SampleTree build_sample_tree(const ExportedModules& modules, Compiler consumer);

}  // namespace tally::pgo
