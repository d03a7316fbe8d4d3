// What all copies of a source file's code did, while they are being added up.
#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>

#include "views/coverage/coverage.h"

namespace tally::coverage {

// Identifies one condition of a line across the copies of that line.
struct BranchKey {
  u32 column = 0;
  std::string_view function;  // without template arguments
  std::string condition;      // the same for a jump and its opposite, such as `je` and `jne`
  u32 ordinal = 0;            // among the jumps of one copy that agree in all the above

  auto operator<=>(const BranchKey&) const = default;
};

struct BranchSum {
  Branch ways;
  bool is_opposite = false;  // how the first copy tests the condition, which decides what "taken" means
  size_t order = 0;
};

struct LineSum {
  u64 count = 0;
  bool has_code = false;
  bool has_code_in_a_copy_that_ran = false;
  bool may_have_run_without_code = false;
  u64 count_without_code = 0;  // how often control certainly passed a place where the statement has no instructions
  std::map<BranchKey, BranchSum> branches;
};

struct FunctionSum {
  std::string name;
  u64 calls = 0;
  bool has_run = false;
  bool has_code = false;
  bool is_line_guessed = false;  // it was inlined, and the debug info has no declaration for it
  std::set<LineSum*> lines;
  bool is_inlined_somewhere = false;
  bool has_inlined_copy_or_clone = false;
  bool ran_inlined_without_marks = false;  // only GCC marks the statements that it removes
};

struct FileSum {
  std::map<u32, LineSum> lines;
  // By line, column and demangled name. The column tells two lambdas or static overloads on one line apart.
  std::map<std::tuple<u32, u32, std::string_view>, FunctionSum> functions;
  std::set<u32> dropped_lines;  // of code that the linker dropped
};

// Decides the state of each line, and gives each function a name of its own.
File finish(std::string path, FileSum& sum);

}  // namespace tally::coverage
