// Coverage from machine code. The whole line table is walked, so that code that never ran is listed with a 0.
//
// One line of source can have many copies: in each test program that links it, in each instance of a template, and in
// each place where it is inlined. Within one copy, a line ran as often as its most frequent instruction, and the copies
// are then summed. So are their branches: if `test_below` takes `if (n < 0)` one way and `test_above` the other way,
// that is one condition with both ways covered, not two conditions with one way each.
#include "views/coverage/module_walk.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "base/support/saturate.h"
#include "binary/disasm/disassembler.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"
#include "profile/names/names.h"

namespace tally::coverage {
namespace {

using symbols::SourceFrame;
using symbols::SourceFunction;
using symbols::SourceLine;

// Entering a part that the compiler split off a function, or resuming a coroutine, is not a call of that function.
bool is_part(std::string_view symbol) {
  if (whole_function_symbol(symbol) != symbol || is_outlined_part(symbol)) return true;
  const auto ends_so = [stem = source_symbol(symbol)](const char* suffix) { return stem.ends_with(suffix); };
  return symbol.starts_with("_Z") &&
         std::ranges::any_of(std::array{".actor", ".resume", ".destroy", ".cleanup"}, ends_so);
}

// GCC may inline `f.part.0` into `f` again, and then describes it as `f` inlined at its own first line.
bool is_inlined_part(const SourceFrame& inlined, const SourceFrame& caller) {
  return inlined.function->linkage_name == caller.function->linkage_name && caller.at.line == caller.function->line;
}

// One standalone body of a function, or one inlined call.
struct Copy {
  FunctionSum* function = nullptr;
  SourceLine first_line;  // the lowest
  u64 calls = 0;
  u64 loops_to_entry = 0;                     // jumps from inside an inlined copy to its own first instruction
  const symbols::NamedRange* host = nullptr;  // the function whose code holds it
  bool has_run = false;
  bool is_inlined = false;
  bool has_marks = false;
  std::map<LineSum*, u64> lines;
  std::set<LineSum*> lines_that_branched;
  std::map<std::pair<LineSum*, BranchKey>, u32> branches_seen;
};

class ModuleWalk {
 public:
  ModuleWalk(const Module& module, const symbols::DebugInfo& debug_info, const symbols::Binary* binary,
             SourceSums& sums)
      : module_(module), debug_info_(debug_info), binary_(binary), sums_(sums), counts_(instruction_counts(module)) {
    if (binary != nullptr) disassembler_ = disasm::make_disassembler(binary->elf(), disasm::Syntax::intel);
  }

  void run() {
    debug_info_.for_each_line([&](const symbols::LineRange& range) {
      if (binary_ != nullptr) return add_machine_code(range);
      for (u64 address = range.address; address < range.end; address++) {  // an instruction of IR takes one byte
        add_instruction(address, count_at(counts_, address));
      }
    });
    for (auto& [key, copy] : copies_) add_copy(*key.first, copy);
    debug_info_.for_each_inlined_call([&](const SourceFunction& function) { add_call_without_code(function); });
  }

 private:
  void add_machine_code(const symbols::LineRange& range) {
    const symbols::SymbolTable& symbols = binary_->symbols();
    // GCC lets the last line of one function run on into the `.cold` part of the next.
    const symbols::NamedRange* function = symbols.function_at(range.address);
    const u64 end = function != nullptr ? std::min(range.end, function->address + function->size) : range.end;
    if (function != nullptr && function->address == range.address) falls_to_ = {};
    add_statements(range.address, function);
    for (u64 address = range.address; address < end;) {
      const u64 data_end = symbols.end_of_data_in_code(address);
      const Bytes code = binary_->elf().loaded_from(address);
      if (code.empty()) return;
      const auto instruction = data_end == address ? disassembler_->decode(code, address) : std::nullopt;
      const u64 count = count_at(counts_, address);
      if (instruction && (count > 0 || !disasm::is_padding(*instruction))) {
        Copy* copy = add_instruction(address, count);
        const Branch ways = instruction->is_conditional ? ways_of(address, count) : Branch{0, count};
        if (instruction->is_conditional && copy != nullptr) add_branch(*copy, *instruction, ways);
        const bool falls = instruction->is_conditional || instruction->flow == disasm::Flow::next ||
                           instruction->flow == disasm::Flow::call;
        falls_to_ = {falls ? address + instruction->length : 0, ways.not_taken};
      }
      address = instruction ? address + instruction->length : std::max(data_end, address + disassembler_->alignment());
    }
  }

  // A mark just before the target of a jump may be the end of the code above it or the start of the code below, so only
  // the runs that came from above certainly passed it.
  void add_statements(u64 address, const symbols::NamedRange* host) {
    const u64 count = count_at(counts_, address);
    const u64 certain = falls_to_.address == address ? std::min(count, falls_to_.count) : count;
    if (certain > 0) marks_passed_[address] = certain;
    for (const symbols::Statement& statement : debug_info_.statements(address, address + 1)) {
      LineSum* line = sums_.line(statement.at);
      if (line == nullptr) continue;
      is_marked_as_run_[{host, line}] |= count > 0;
      line->may_have_run_without_code |= count > 0;
      line->count_without_code = std::max(line->count_without_code, certain);
    }
  }

  Copy& copy_at(const SourceFunction& function, u64 address) {
    // Where the debug info has only lines, the symbols tell one function from the next.
    const symbols::NamedRange* named =
        function.linkage_name.empty() && binary_ != nullptr ? binary_->symbols().function_at(address) : nullptr;
    const auto [entry, is_new] = copies_.try_emplace({&function, named});
    if (is_new && binary_ != nullptr) {
      entry->second.host = binary_->symbols().function_at(address);
      const std::string_view producer = debug_info_.producer_at(address);
      entry->second.has_marks = producer.starts_with("GNU ") && producer.find(" -g1") == std::string_view::npos;
    }
    return entry->second;
  }

  void count_line(Copy& copy, const SourceLine& at, u64 count) {
    LineSum* line = sums_.line(at);
    if (line == nullptr) return;
    copy.lines[line] = std::max(copy.lines[line], count);
    if (copy.first_line.line == 0 || (at.file == copy.first_line.file && at.line < copy.first_line.line))
      copy.first_line = at;
  }

  // Returns the innermost copy that holds the instruction, or null.
  Copy* add_instruction(u64 address, u64 count) {
    const std::vector<SourceFrame> frames = debug_info_.frames_at(address);
    if (frames.empty()) return nullptr;
    Copy* caller = &copy_at(*frames.back().function, address);
    add_entry(*caller, frames.back(), address);
    caller->has_run |= count > 0;
    for (size_t i = frames.size() - 1; i-- > 0;) {
      Copy& copy = copy_at(*frames[i].function, address);
      // An inlined call has no instruction of its own. Unless its entry is marked, it counts as often as the first of
      // its instructions that ran.
      if (!copy.has_run && !is_inlined_part(frames[i], frames[i + 1])) {
        copy.is_inlined = true;
        copy.calls = count;
        count_line(*caller, frames[i + 1].at, count);
      }
      copy.has_run |= count > 0;
      for (const Edge& edge : std::ranges::equal_range(module_.edges, address, {}, &Edge::from)) {
        if (edge.kind == EdgeKind::jump && edge.to == frames[i].function->entry)
          add_to(copy.loops_to_entry, edge.count);
      }
      caller = &copy;
    }
    count_line(*caller, frames[0].at, count);
    return caller;
  }

  void add_entry(Copy& copy, const SourceFrame& frame, u64 address) {
    const tally::Function* entered = function_starting_at(module_, address);
    const symbols::NamedRange* named = binary_ != nullptr ? binary_->symbols().function_at(address) : nullptr;
    const bool has_symbol = named != nullptr && named->address == address;
    if (!has_symbol && entered == nullptr && frame.function->entry != address) return;
    const std::string_view symbol = has_symbol           ? named->symbol
                                    : entered != nullptr ? std::string_view(entered->symbol)
                                                         : "";
    if (is_part(symbol)) return;
    if (copy.function == nullptr) copy.function = sums_.function(*frame.function, symbol, frame.at);
    if (entered != nullptr) add_to(copy.calls, entered->calls);
  }

  Branch ways_of(u64 address, u64 count) const {
    u64 taken = 0;
    u64 not_taken = 0;
    for (const Edge& edge : std::ranges::equal_range(module_.edges, address, {}, &Edge::from)) {
      add_to(edge.kind == EdgeKind::fall_through ? not_taken : taken, edge.count);
    }
    if (taken == 0) taken = count - std::min(count, not_taken);  // a conditional return has no edge of its own
    taken = std::min(taken, count);
    return {taken, count - taken};
  }

  void add_branch(Copy& copy, const disasm::Instruction& jump, Branch ways) {
    const SourceFrame frame = debug_info_.frames_at(jump.address)[0];
    LineSum* line = sums_.line(frame.at);
    if (line == nullptr) return;
    if (ways.taken > 0 || ways.not_taken > 0) copy.lines_that_branched.insert(line);
    const disasm::Condition condition = disasm::condition_of(jump);
    BranchKey key{frame.at.column, frame.function->name.substr(0, frame.function->name.find('<')), condition.name};
    key.ordinal = copy.branches_seen[{line, key}]++;
    BranchSum& sum =
        line->branches.try_emplace(key, BranchSum{{}, condition.is_opposite, line->branches.size()}).first->second;
    if (condition.is_opposite != sum.is_opposite) std::swap(ways.taken, ways.not_taken);
    add_to(sum.ways.taken, ways.taken);
    add_to(sum.ways.not_taken, ways.not_taken);
  }

  // GCC may hoist an instruction out of a condition or a loop. Its marks show whether the statement itself was reached.
  void correct_by_marks(const SourceFunction& source, Copy& copy) {
    bool has_line_that_ran = false;
    for (auto& [line, count] : copy.lines) {
      const auto mark = is_marked_as_run_.find({copy.host, line});
      if (mark != is_marked_as_run_.end() && !mark->second && !copy.lines_that_branched.contains(line)) count = 0;
      has_line_that_ran |= count > 0;
    }
    if (!copy.is_inlined || !copy.has_run || source.entry == 0) return;
    const u64 at_entry = count_at(counts_, source.entry);
    if (at_entry > copy.loops_to_entry) copy.calls = at_entry - copy.loops_to_entry;
    if (at_entry > 0 || has_line_that_ran) return;
    copy.calls = 0;
    copy.has_run = false;
  }

  void add_copy(const SourceFunction& source, Copy& copy) {
    if (copy.has_marks) correct_by_marks(source, copy);
    if (copy.is_inlined) copy.function = sums_.function(source, "", copy.first_line);
    for (const auto& [line, count] : copy.lines) {
      add_to(line->count, count);
      line->has_code = true;
      line->has_code_in_a_copy_that_ran |= copy.has_run;
      if (copy.function != nullptr) copy.function->lines.insert(line);
    }
    if (copy.function == nullptr) return;
    add_to(copy.function->calls, copy.calls);
    copy.function->has_code = true;
    copy.function->has_run |= copy.has_run;
    copy.function->ran_inlined_without_marks |= copy.is_inlined && copy.has_run && !copy.has_marks;
  }

  // An inlined getter often leaves nothing but the mark of its entry.
  void add_call_without_code(const SourceFunction& source) {
    const auto copy = copies_.find({&source, nullptr});
    const auto passed = marks_passed_.find(source.entry);
    if (copy != copies_.end() && copy->second.has_run) return;
    // An entry that was reached, though perhaps not as this call, proves nothing either way.
    if (passed == marks_passed_.end() && count_at(counts_, source.entry) > 0) return;
    FunctionSum* function = sums_.function(source, "", {});
    if (function != nullptr && passed != marks_passed_.end()) add_to(function->calls, passed->second);
  }

  // Where the instruction before went on to without a jump, and how often.
  struct Fall {
    u64 address = 0;
    u64 count = 0;
  };

  const Module& module_;
  const symbols::DebugInfo& debug_info_;
  const symbols::Binary* binary_;  // null for LLVM IR
  SourceSums& sums_;
  std::vector<InstructionCount> counts_;
  std::unique_ptr<disasm::Disassembler> disassembler_;
  std::map<std::pair<const SourceFunction*, const symbols::NamedRange*>, Copy> copies_;
  std::unordered_map<u64, u64> marks_passed_;
  std::map<std::pair<const symbols::NamedRange*, LineSum*>, bool> is_marked_as_run_;
  Fall falls_to_;
};

}  // namespace

void add_module(const Module& module, const symbols::DebugInfo& debug_info, const symbols::Binary* binary,
                SourceSums& sums) {
  ModuleWalk(module, debug_info, binary, sums).run();
}

}  // namespace tally::coverage
