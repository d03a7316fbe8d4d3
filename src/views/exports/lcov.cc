// Coverage of the code as it was built, from its whole line table, so that what never ran is listed with a 0.
//
// A line runs as often as its most frequent instruction. Inlining, templates and cloning make copies of a line, each
// with counts of its own, so the maximum is taken within each copy and the copies are summed.
#include <algorithm>
#include <map>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "binary/disasm/disassembler.h"
#include "binary/symbols/source_files.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/exports/writers.h"

namespace tally::exports {
namespace {

using symbols::SourceFrame;
using symbols::SourceFunction;

struct Branch {
  u64 count = 0;
  u64 taken = 0;
};

struct LineCoverage {
  std::map<const SourceFunction*, u64> copies;
  std::vector<Branch> branches;
};

struct FunctionCoverage {
  u32 line = 0;
  u64 calls = 0;
};

struct FileCoverage {
  std::map<u32, LineCoverage> lines;
  std::map<std::string_view, FunctionCoverage> functions;
};

// GCC splits `f.part.0` off `f`, and may inline it again; entering it is no call of `f`.
bool is_split_part(std::string_view symbol) {
  return whole_function_symbol(symbol) != symbol || is_outlined_part(symbol);
}

bool is_split_part(const SourceFrame& inlined, const SourceFrame& caller) {
  return inlined.function->linkage_name == caller.function->linkage_name && caller.at.line == caller.function->line;
}

struct Subject {
  const Module& module;
  const symbols::DebugInfo& debug_info;
  const symbols::Binary* binary;  // null for LLVM IR
  std::vector<InstructionCount> counts;
  std::unique_ptr<disasm::Disassembler> disassembler;
};

class Coverage {
 public:
  void add_module(const Module& module, const symbols::DebugInfo& debug_info, const symbols::Binary* binary) {
    if (debug_info.empty() || !has_own_sources(module, debug_info)) return;
    const Subject subject{
        module, debug_info, binary, instruction_counts(module),
        binary != nullptr ? disasm::make_disassembler(binary->elf(), disasm::Syntax::intel) : nullptr};
    debug_info.for_each_line([&](const symbols::LineRange& range) {
      const auto is_covered = [&](const SourceFrame& frame) { return is_readable(frame.at); };
      if (std::ranges::none_of(debug_info.frames_at(range.address), is_covered)) return;
      if (binary != nullptr) return add_machine_code(subject, range);
      for (u64 address = range.address; address < range.end; address++) {  // an instruction of IR takes one byte
        add_instruction(module, address, count_at(subject.counts, address), debug_info.frames_at(address));
      }
    });
  }

  const std::map<std::string_view, FileCoverage>& files() const { return files_; }
  const symbols::SourceFiles& sources() const { return sources_; }

 private:
  // genhtml stops at a file that it cannot read, and counts a line past the end as covered.
  bool is_readable(const symbols::SourceLine& at) {
    return !at.file.empty() && at.line - 1 < sources_.read_local(at.file).lines.size();
  }

  // With only its debug info installed, a system library would still bring in the compiler's headers that it inlines.
  bool has_own_sources(const Module& module, const symbols::DebugInfo& debug_info) {
    return std::ranges::any_of(module.functions, [&](const Function& function) {
      const std::vector<SourceFrame> frames = debug_info.frames_at(function.address);
      return !frames.empty() && is_readable(frames.back().at);
    });
  }

  void add_machine_code(const Subject& subject, const symbols::LineRange& range) {
    const symbols::SymbolTable& symbols = subject.binary->symbols();
    // GCC lets the last line of one function run on into the `.cold` part of the next.
    const symbols::NamedRange* function = symbols.function_at(range.address);
    const u64 end = function != nullptr ? std::min(range.end, function->address + function->size) : range.end;
    for (u64 address = range.address; address < end;) {
      const u64 data_end = symbols.end_of_data_in_code(address);
      const Bytes code = subject.binary->elf().loaded_from(address);
      if (code.empty()) return;
      const auto instruction = data_end == address ? subject.disassembler->decode(code, address) : std::nullopt;
      const u64 count = count_at(subject.counts, address);
      if (instruction && (count > 0 || !disasm::is_padding(*instruction))) {
        const std::vector<SourceFrame> frames = subject.debug_info.frames_at(address);
        add_instruction(subject.module, address, count, frames);
        if (instruction->is_conditional) add_branch(subject.module, address, count, frames);
      }
      address =
          instruction ? address + instruction->length : std::max(data_end, address + subject.disassembler->alignment());
    }
  }

  void count_line(const SourceFrame& frame, u64 count) {
    if (!is_readable(frame.at)) return;
    u64& greatest = files_[frame.at.file].lines[frame.at.line].copies[frame.function];
    greatest = std::max(greatest, count);
  }

  void count_calls(const SourceFunction& function, u64 calls) {
    if (function.linkage_name.empty() || !is_readable({function.file, function.line})) return;
    FunctionCoverage& coverage = files_[function.file].functions[function.linkage_name];
    coverage.line = function.line;
    add_to(coverage.calls, calls);
  }

  void add_instruction(const Module& module, u64 address, u64 count, const std::vector<SourceFrame>& frames) {
    if (frames.empty()) return;
    count_line(frames[0], count);
    const Function* entered = function_starting_at(module, address);
    count_calls(*frames.back().function, entered != nullptr && !is_split_part(entered->symbol) ? entered->calls : 0);
    // An inlined call has no instruction of its own. It counts as often as the first of its code that ran.
    for (size_t i = 0; i + 1 < frames.size(); i++) {
      bool& has_run = inlined_has_run_[frames[i].function];
      if (has_run || is_split_part(frames[i], frames[i + 1])) continue;
      has_run = count > 0;
      count_calls(*frames[i].function, count);
      count_line(frames[i + 1], count);
    }
  }

  void add_branch(const Module& module, u64 address, u64 count, const std::vector<SourceFrame>& frames) {
    if (frames.empty() || !is_readable(frames[0].at)) return;
    u64 taken = 0;
    std::optional<u64> not_taken;  // a conditional return has only this edge
    for (const Edge& edge : std::ranges::equal_range(module.edges, address, {}, &Edge::from)) {
      if (edge.kind == EdgeKind::fall_through) {
        not_taken = edge.count;
      } else {
        add_to(taken, edge.count);
      }
    }
    if (taken == 0) taken = count - std::min(count, not_taken.value_or(0));
    files_[frames[0].at.file].lines[frames[0].at.line].branches.push_back({count, std::min(taken, count)});
  }

  symbols::SourceFiles sources_;
  std::map<std::string_view, FileCoverage> files_;
  std::map<const SourceFunction*, bool> inlined_has_run_;
};

std::string function_records(const FileCoverage& file) {
  std::string places;
  std::string counts;
  size_t hit = 0;
  for (const auto& [symbol, function] : file.functions) {
    std::string name = printable(symbol);
    std::ranges::replace(name, ',', ';');
    places += fmt::format("FN:{},{}\n", function.line, name);
    counts += fmt::format("FNDA:{},{}\n", function.calls, name);
    hit += function.calls > 0 ? 1 : 0;
  }
  return fmt::format("{}{}FNF:{}\nFNH:{}\n", places, counts, file.functions.size(), hit);
}

// Branch 0 is the jump taken, and branch 1 the way on to the next instruction.
std::string branch_records(const FileCoverage& file) {
  std::string text;
  size_t found = 0;
  size_t hit = 0;
  for (const auto& [number, line] : file.lines) {
    for (size_t block = 0; block < line.branches.size(); block++) {
      const auto [count, taken] = line.branches[block];
      for (const u64 way : {taken, count - taken}) {
        text += fmt::format("BRDA:{},{},{},{}\n", number, block, found++ % 2, count == 0 ? "-" : std::to_string(way));
        hit += way > 0 ? 1 : 0;
      }
    }
  }
  return fmt::format("{}BRF:{}\nBRH:{}\n", text, found, hit);
}

std::string line_records(const FileCoverage& file) {
  std::string text;
  size_t hit = 0;
  for (const auto& [number, line] : file.lines) {
    u64 count = 0;
    for (const auto& [copy, greatest] : line.copies) add_to(count, greatest);
    text += fmt::format("DA:{},{}\n", number, count);
    hit += count > 0 ? 1 : 0;
  }
  return fmt::format("{}LF:{}\nLH:{}\n", text, file.lines.size(), hit);
}

}  // namespace

void write_lcov(const Request& request) {
  Coverage coverage;
  for (ModuleId id = 0; id < request.profile.modules.size(); id++) {
    const Module& module = request.profile.modules[id];
    // A module that was not counted would seem never to have run.
    if (!request.is_chosen[id] || module.blocks.empty()) continue;
    if (module.is_program && symbols::has_file(module)) request.binaries.require(id);
    coverage.add_module(module, request.binaries.debug_info(id), request.binaries.find(id));
  }
  const std::vector<std::string> unreadable = coverage.sources().advice();
  if (coverage.files().empty()) {
    const std::vector<std::string> advice = request.binaries.advice();
    const std::vector<std::string>& causes = advice.empty() ? unreadable : advice;
    fail("there are no source lines to cover: {}", causes.empty() ? "no chosen module has a line table" : causes[0]);
  }
  for (const auto& [path, file] : coverage.files()) {
    request.file->write(fmt::format("TN:\nSF:{}\n{}{}{}end_of_record\n", printable(path), function_records(file),
                                    branch_records(file), line_records(file)));
  }
  for (const std::string& advice : unreadable) tell_user("left out of the coverage: " + advice);
}

}  // namespace tally::exports
