// Coverage as a tracefile that lcov 1 and lcov 2 both accept.
#include <algorithm>
#include <iterator>

#include "base/support/error.h"
#include "base/support/text.h"
#include "views/coverage/coverage.h"
#include "views/exports/writers.h"

namespace tally::exports {
namespace {

using coverage::File;
using coverage::Function;

// lcov 2 makes an exception for functions with such names, since they lie inside others.
bool is_lambda(const Function& function) { return function.name.find("{lambda(") != std::string::npos; }

// lcov 2 takes a function to reach to the start of the next, and refuses one that never ran if a line there did. That
// happens after a closure or a local class. Stating where it ends would break lcov 1, so such a function is listed on
// the line of the nearest one that ran. Returns the line for each function, or 0 if none in the file ran.
std::vector<u32> lines_for_lcov2(const File& file) {
  const std::vector<Function>& functions = file.functions;
  const auto has_run = [](const Function& function) { return function.calls > 0; };
  const auto first_that_ran = std::ranges::find_if(functions, has_run);
  std::vector<u32> lines(functions.size());
  u32 end = ~u32{0};
  for (size_t last = functions.size(); last > 0;) {
    const u32 start = functions[last - 1].line;
    const auto group = std::ranges::equal_range(functions, start, {}, &Function::line);
    const size_t first = group.begin() - functions.begin();
    u32 line = start;
    if (!std::ranges::all_of(group, is_lambda)) {
      const bool has_line_that_ran = std::any_of(file.lines.lower_bound(start), file.lines.lower_bound(end),
                                                 [](const auto& entry) { return entry.second.count > 0; });
      if (has_line_that_ran && std::ranges::none_of(group, has_run)) {
        const auto earlier = std::find_if(std::make_reverse_iterator(group.begin()), functions.rend(), has_run);
        line = earlier != functions.rend()         ? earlier->line
               : first_that_ran != functions.end() ? first_that_ran->line
                                                   : 0;
      } else {
        end = start;
      }
    }
    while (last > first) lines[--last] = line;
  }
  return lines;
}

std::string function_records(const File& file) {
  const std::vector<u32> lines = lines_for_lcov2(file);
  std::string places;
  std::string counts;
  size_t found = 0;
  size_t hit = 0;
  for (size_t i = 0; i < lines.size(); i++) {
    if (lines[i] == 0) continue;
    std::string name = printable(file.functions[i].name);
    std::ranges::replace(name, ',', ';');
    places += fmt::format("FN:{},{}\n", lines[i], name);
    counts += fmt::format("FNDA:{},{}\n", file.functions[i].calls, name);
    found++;
    hit += file.functions[i].calls > 0 ? 1 : 0;
  }
  return fmt::format("{}{}FNF:{}\nFNH:{}\n", places, counts, found, hit);
}

std::string branch_records(const File& file) {
  std::string text;
  size_t found = 0;
  size_t hit = 0;
  for (const auto& [number, line] : file.lines) {
    for (size_t block = 0; block < line.branches.size(); block++) {
      const auto [taken, not_taken] = line.branches[block];
      for (const u64 way : {taken, not_taken}) {
        const bool is_reached = taken > 0 || not_taken > 0;
        text += fmt::format("BRDA:{},{},{},{}\n", number, block, found++ % 2, is_reached ? std::to_string(way) : "-");
        hit += way > 0 ? 1 : 0;
      }
    }
  }
  return fmt::format("{}BRF:{}\nBRH:{}\n", text, found, hit);
}

std::string line_records(const File& file) {
  std::string text;
  size_t hit = 0;
  for (const auto& [number, line] : file.lines) {
    text += fmt::format("DA:{},{}\n", number, line.count);
    hit += line.count > 0 ? 1 : 0;
  }
  return fmt::format("{}LF:{}\nLH:{}\n", text, file.lines.size(), hit);
}

}  // namespace

void write_lcov(const Request& request) {
  const coverage::Coverage coverage = coverage::measure_or_fail(request.profile, request.binaries, request.is_chosen);
  for (const File& file : coverage.files) {
    // The format has no escapes: readers open the very bytes that follow `SF:`, up to the end of the line.
    if (file.path.find_first_of("\r\n") != std::string::npos) {
      warn("left out {}: lcov's format cannot hold a path with a line break", file.path);
      continue;
    }
    request.file->write(fmt::format("TN:\nSF:{}\n{}{}{}end_of_record\n", file.path, function_records(file),
                                    branch_records(file), line_records(file)));
  }
  for (const std::string& advice : coverage.advice) tell_user(advice);
}

}  // namespace tally::exports
