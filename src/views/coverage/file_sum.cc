#include "views/coverage/file_sum.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/support/saturate.h"
#include "profile/names/demangle.h"

namespace tally::coverage {
namespace {

// The compiler says that it inlined the function, yet no copy is left: it worked out each call while compiling.
bool has_vanished(const FunctionSum& function) {
  return function.is_inlined_somewhere && !function.has_inlined_copy_or_clone && !function.has_run;
}

// An inlined function often has an unused standalone copy too. If only that copy has code for a line, the line would
// seem not to have run, though it may have been optimised away where the function did run.
void excuse_lines_lost_in_inlining(FileSum& sum) {
  for (auto& [key, function] : sum.functions) {
    if (!function.ran_inlined_without_marks && !has_vanished(function)) continue;
    for (LineSum* line : function.lines) line->may_have_run_without_code |= !line->has_code_in_a_copy_that_ran;
  }
}

std::vector<Branch> branches_of(const LineSum& line, u64 count) {
  std::vector<Branch> branches(line.branches.size());
  bool is_evaluated = false;
  for (const auto& [key, branch] : line.branches) {
    branches[branch.order] = branch.ways;
    is_evaluated |= branch.ways.taken > 0 || branch.ways.not_taken > 0;
  }
  // If a line ran and none of its jumps did, they belong to code such as an exception's clean-up. lcov 2 refuses those.
  if (count > 0 && !is_evaluated) branches.clear();
  return branches;
}

void add_lines(const FileSum& sum, File& file) {
  for (const auto& [number, line] : sum.lines) {
    const u64 count = line.count > 0 ? line.count : line.count_without_code;
    if (!line.has_code || (count == 0 && line.may_have_run_without_code)) {
      file.optimised_away.insert(number);
    } else {
      file.lines.emplace_hint(file.lines.end(), number, Line{count, branches_of(line, count)});
    }
  }
}

// With -gline-tables-only, an inlined copy has only a plain name and the lines of its code.
bool is_copy_of(const FunctionSum& inlined, const Function& earlier) {
  const std::string name = inlined.name.substr(0, inlined.name.find('<', 1));
  return earlier.name == inlined.name || ("::" + name_without_templates(earlier.name)).ends_with("::" + name);
}

void add_functions(const FileSum& sum, File& file) {
  std::map<std::pair<std::string_view, u32>, size_t> indexes;
  for (const bool is_guessed : {false, true}) {
    for (const auto& [key, function] : sum.functions) {
      if (function.is_line_guessed != is_guessed || (!function.has_code && function.calls == 0)) continue;
      if (has_vanished(function)) continue;
      const u32 line = std::get<0>(key);
      auto place = std::ranges::upper_bound(file.functions, line, {}, &Function::line);
      if (!is_guessed) {
        // Two compilers may describe one function differently. Lambdas, though, can share a name and a line.
        const auto [entry, is_new] = indexes.try_emplace({function.name, line}, file.functions.size());
        if (is_new || function.name.find("{lambda(") != std::string::npos) {
          place = file.functions.insert(place, {function.name, line});
        } else {
          place = file.functions.begin() + static_cast<i64>(entry->second);
        }
      } else if (place != file.functions.begin() && is_copy_of(function, place[-1])) {
        --place;
      } else {
        place = file.functions.insert(place, {function.name, line});
      }
      // A forked child, for one, runs functions that it never called.
      add_to(place->calls, std::max<u64>(function.calls, function.has_run ? 1 : 0));
    }
  }
}

void make_names_unique(File& file) {
  std::map<std::string, size_t> uses;
  for (const Function& function : file.functions) uses[function.name]++;
  for (Function& function : file.functions) {
    if (uses[function.name] == 1) continue;
    function.name += fmt::format(" at line {}", function.line);
    if (const size_t number = ++uses[function.name]; number > 1) function.name += fmt::format(" #{}", number);
  }
}

// A dropped line counts only within a function that never ran. Elsewhere it may be one that was optimised away.
void add_dropped_lines(const FileSum& sum, File& file) {
  for (const u32 number : sum.dropped_lines) {
    const auto next = std::ranges::upper_bound(file.functions, number, {}, &Function::line);
    if (next == file.functions.begin() || file.optimised_away.contains(number)) continue;
    const auto on_that_line = std::ranges::equal_range(file.functions, next[-1].line, {}, &Function::line);
    if (std::ranges::all_of(on_that_line, [](const Function& f) { return f.calls == 0; }))
      file.lines.try_emplace(number);
  }
}

// As in gcov, the line with a function's name counts its calls, even if the first instruction is on a later line.
// lcov 2 requires that line.
void add_declaration_lines(File& file) {
  std::map<u32, u64> calls;
  for (const Function& function : file.functions) add_to(calls[function.line], function.calls);
  for (const auto& [number, count] : calls) {
    file.optimised_away.erase(number);
    Line& line = file.lines[number];
    if (line.count == 0 && count > 0) line = {count};
  }
}

}  // namespace

File finish(std::string path, FileSum& sum) {
  File file{std::move(path)};
  excuse_lines_lost_in_inlining(sum);
  add_lines(sum, file);
  add_functions(sum, file);
  make_names_unique(file);
  add_dropped_lines(sum, file);
  add_declaration_lines(file);
  return file;
}

}  // namespace tally::coverage
