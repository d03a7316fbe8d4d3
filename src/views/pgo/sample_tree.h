// Counts by position in the source: the tree that both LLVM's sample profiles and GCC's AutoFDO files hold.
//
// A compiler reads the profile before it has made any code, so addresses mean nothing to it. A position is either a
// pseudo probe's number, or a distance in lines from the start of the function; both survive edits elsewhere in the
// file. Inlined code hangs under the position of its call, so that the compiler can inline it again and give each copy
// its own counts.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "views/pgo/exported_modules.h"

namespace tally::pgo {

struct Position {
  u32 offset = 0;         // in lines, or the number of a probe
  u32 discriminator = 0;  // tells apart the blocks of one line

  auto operator<=>(const Position&) const = default;
};

struct PositionCounts {
  u64 count = 0;
  std::map<std::string, u64> callees;
};

// A function, or one inlined copy of it.
struct Instance {
  u64 entries = 0;   // 0 for an inlined copy
  u64 total = 0;     // how hot it is, with all that is inlined into it: instructions run, or the sum of its probes
  u64 checksum = 0;  // with probes, that of its control-flow graph
  std::map<Position, PositionCounts> body;
  std::map<std::pair<Position, std::string>, Instance> inlined;  // by call and callee
};

struct SampleTree {
  std::map<std::string, Instance> functions;  // by linkage name
  u64 attributed = 0;                         // instructions run
};

enum class Compiler : u8 { clang, gcc, other };

// From DW_AT_producer. rustc counts as clang, since it reads the same profiles.
Compiler compiler_of(std::string_view producer);

// Positions are lines, with discriminators as `consumer` reads them. Warns of build flags that are missing, and fails
// if no code has a line.
SampleTree samples_by_line(const ExportedModules& modules, Compiler consumer);

// Positions are probes. Code without probes is left out.
SampleTree samples_by_probe(const ExportedModules& modules);

// Compilers know a clone or a split-off part (`f.isra.0`, `f.cold`) by the name of the function that it came from.
std::string origin_name(std::string_view symbol);

bool is_split_off(std::string_view symbol);

struct Callee {
  const Function* function = nullptr;
  std::string_view symbol;  // without @plt or a version
};

// The function that an edge of `from` calls or tail-calls, if it does.
std::optional<Callee> callee_of(const Profile& profile, const ExportedModule& from, const Edge& edge);

}  // namespace tally::pgo
