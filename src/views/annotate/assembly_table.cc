#include "views/annotate/assembly_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/support/phrases.h"
#include "base/support/text.h"
#include "profile/model/metrics.h"
#include "views/annotate/frame.h"
#include "views/annotate/metric_columns.h"

namespace tally::annotate {
namespace {

using symbols::SourceFrame;

constexpr size_t kRemarkColumn = 36;
// Deeper inlining than this is still listed, but no longer indented.
constexpr size_t kMaxIndentedLevels = 64;

class Table {
 public:
  Table(const Listing& listing, symbols::SourceFiles& sources, bool with_unwind_rules)
      : listing_(listing), sources_(sources), with_unwind_rules_(with_unwind_rules), metrics_(listing) {
    for (const BasicBlock& block : listing.blocks) {
      count_width_ = std::max(count_width_, with_separators(block.count).size() + 2);
      max_loop_depth_ = std::max<size_t>(max_loop_depth_, block.loop_depth);
    }
    address_width_ = std::max(address_width_, fmt::format("{:x}", listing.function.address + listing.size).size());
  }

  std::string write() {
    add_line("count", metrics_.headings(), "share", "address", "");
    for (u32 index = 0; index < listing_.rows.size(); index++) {
      const Row& row = listing_.rows[index];
      if (row.block != kNoBlock && listing_.blocks[row.block].first == index) start_block(row.block);
      if (row.block != kNoBlock) add_source(row.frames);
      add_instruction(row);
    }
    return std::move(text_);
  }

 private:
  void add_line(std::string_view count, std::string_view metrics, std::string_view share, std::string_view address,
                std::string_view rest) {
    if (listing_.has_counts) text_ += fmt::format("{:>{}}{} {:>6}", count, count_width_, metrics, share);
    std::string marks(loop_depth_, '|');
    marks.resize(max_loop_depth_, ' ');
    text_ += fmt::format("  {:>{}} {} {}", address, address_width_, marks, printable(rest));
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_ += '\n';
  }

  void add_note(const std::string& note) { add_line("", metrics_.cells({}), "", "", note); }

  static std::string indent(size_t levels) { return std::string(2 + 2 * std::min(levels, kMaxIndentedLevels), ' '); }

  void start_block(u32 index) {
    const BasicBlock& block = listing_.blocks[index];
    loop_depth_ = block.loop_depth;
    add_note(fmt::format("B{}:", index) +
             (block.is_loop_header ? fmt::format(" loop, depth {}", block.loop_depth) : ""));
  }

  std::string inclusive_note(source::InclusiveSum cost) const {
    return fmt::format("inclusive {}{}", inclusive_text(cost),
                       listing_.call_metric == kInstructions ? "" : " " + listing_.call_metric);
  }

  std::string source_line(const symbols::SourceLine& at) {
    if (at.line == 0) return "(no line)";
    std::string text = symbols::displayed_line(sources_.read(at.source).line(at.line));
    text.erase(0, text.find_first_not_of(' '));
    text = fmt::format("{}:{}  {}", base_name(at.file), at.line, text);
    if (listing_.line_costs == nullptr || !met_lines_.emplace(at.file, at.line).second) return text;
    const source::InclusiveSum cost = listing_.line_costs->of_line({listing_.module, listing_.function.address}, at);
    return cost.value == 0 ? text : fmt::format("{}  [{}]", text, inclusive_note(cost));
  }

  // Shows the levels of the inline chain that differ from those of the instruction before.
  void add_source(const std::vector<SourceFrame>& frames) {
    const auto is_same = [](const SourceFrame& a, const SourceFrame& b) {
      return a.function == b.function && a.at.line == b.at.line && a.at.file == b.at.file;
    };
    size_t level = std::ranges::mismatch(frames, shown_, is_same).in1 - frames.begin();
    for (; level < frames.size(); level++) {
      const SourceFrame& frame = frames[level];
      if (level > 0 && (level >= shown_.size() || shown_[level].function != frame.function)) {
        add_note(indent(level) + "inlined " + symbols::source_function_name(*frame.function));
      }
      add_note(indent(level) + source_line(frame.at));
    }
    shown_ = frames;
  }

  void add_instruction(const Row& row) {
    const std::string margin = indent(shown_.size());
    add_line(row.block != kNoBlock ? with_separators(row.count) : "", metrics_.cells(row.values),
             metrics_.share(row.count, row.values), fmt::format("{:x}", row.instruction.address),
             margin + with_remark(instruction_text(row.instruction), remark_on(row)));
    if (row.destinations.size() > 1) {
      for (const Destination& to : row.destinations) {
        add_note(fmt::format("{}  -> {:>6} {:>{}}  {}", margin, share_text(to.count, row.taken),
                             with_separators(to.count), count_width_, label_of(to)));
      }
    }
    if (row.with_calls.value > 0) add_note(margin + "  " + inclusive_note(row.with_calls));
    if (with_unwind_rules_ && row.instruction.flow == disasm::Flow::call)
      add_note(margin + "  unwind: " + unwind_rule(row));
  }

  std::string unwind_rule(const Row& row) {
    const u64 address = row.instruction.address;
    if (unwind_entry_.row_at(address) == nullptr) unwind_entry_ = listing_.binary->unwind_info().entry_at(address);
    const symbols::UnwindRow* rule = unwind_entry_.row_at(address);
    return rule != nullptr ? describe_unwind_row(*rule, *listing_.disassembler) : "no rule";
  }

  const Listing& listing_;
  symbols::SourceFiles& sources_;
  bool with_unwind_rules_;
  MetricColumns metrics_;
  size_t count_width_ = 7;
  size_t address_width_ = 7;
  size_t max_loop_depth_ = 0;
  size_t loop_depth_ = 0;
  std::vector<SourceFrame> shown_;
  std::set<std::pair<std::string_view, u32>> met_lines_;
  symbols::UnwindEntry unwind_entry_;
  std::string text_;
};

}  // namespace

std::string assembly_table(const Listing& listing, symbols::SourceFiles& sources, bool with_unwind_rules) {
  return Table(listing, sources, with_unwind_rules).write();
}

std::string instruction_text(const disasm::Instruction& instruction) {
  return instruction.operands.empty() ? instruction.mnemonic
                                      : fmt::format("{:7} {}", instruction.mnemonic, instruction.operands);
}

std::string with_remark(const std::string& text, const std::string& remark) {
  return remark.empty() ? text : fmt::format("{:{}} ; {}", text, kRemarkColumn, remark);
}

}  // namespace tally::annotate
