// The views that need no stacks.
#include <fmt/core.h>

#include "base/support/saturate.h"
#include "binary/symbols/line_totals.h"
#include "profile/analysis/counts.h"
#include "profile/analysis/functions.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/view.h"

namespace tally::report {
namespace {

using table::Address;
using table::Cell;
using table::Column;
using table::Fit;

// Answers --function for the addresses of one module, matching each function once if they come in order.
class AddressFilter {
 public:
  AddressFilter(const Subject& subject, ModuleId module) : subject_(subject), module_(module) {}

  bool operator()(u64 address) {
    if (subject_.request.functions.empty()) return true;
    const Function* function = function_at(subject_.profile.modules[module_], address);
    if (function != function_) is_wanted_ = function != nullptr && subject_.wants(Frame{module_, function->address});
    function_ = function;
    return is_wanted_;
  }

 private:
  const Subject& subject_;
  ModuleId module_;
  const Function* function_ = nullptr;
  bool is_wanted_ = false;
};

// "main+0x1c", or just the address in a function with no name.
std::string place_name(const Module& module, u64 address) {
  const Function* function = function_at(module, address);
  if (function == nullptr || function->symbol.empty()) return fmt::format("{:#x}", address);
  const u64 offset = address - function->address;
  return offset == 0 ? function_name(*function) : fmt::format("{}+{:#x}", function_name(*function), offset);
}

// A library that is missing costs only its own lines, with a warning. Without the program, the view would mislead.
void require_program(const Subject& subject, symbols::Binaries& binaries) {
  const std::vector<Module>& modules = subject.profile.modules;
  ModuleId missing = kNoModule;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!modules[id].is_program || !subject.wants(id) || !symbols::has_file(modules[id])) continue;
    if (binaries.find(id) != nullptr) return;
    missing = id;
  }
  if (missing != kNoModule) binaries.require(missing);
}

// Says how to get names, if a function with none is among the hot ones.
std::string naming_hint(const Subject& subject, size_t rows, const FrameOf& function, const CountOf& instructions) {
  constexpr u64 kHotPart = 20;
  for (size_t row = 0; row < rows && instructions(row) > subject.total / kHotPart; row++) {
    const Frame frame = function(row);
    if (frame.module == kNoModule || !frame_symbol(subject.profile, frame).empty()) continue;
    const Module& module = subject.profile.modules[frame.module];
    if (!symbols::has_file(module)) continue;
    return fmt::format(
        "{} lacks symbols; for names, install its -dbg or -dbgsym package, or use --search-dir or DEBUGINFOD_URLS",
        base_name(module.path));
  }
  return "";
}

View lines_view(Subject& subject, bool whole_files) {
  using symbols::LineTotal;
  symbols::Binaries binaries(subject.profile, subject.request.search);
  require_program(subject, binaries);
  std::vector<LineTotal> totals;
  for (LineTotal& line : line_totals(subject.profile, binaries, [&](ModuleId id) { return subject.wants(id); })) {
    if (whole_files && !totals.empty() && totals.back().file == line.file) {
      add_to(totals.back().instructions, line.instructions);
    } else {
      totals.push_back(std::move(line));
    }
  }
  const Rows rows(std::move(totals), subject.limit, &LineTotal::instructions);
  const auto place = [whole_files](const LineTotal& total) -> std::string {
    if (total.file.empty()) return "[no debug info]";
    return whole_files ? total.file : fmt::format("{}:{}", total.file, total.line);
  };
  View view = rows.view({
      {"file", "", rows[&LineTotal::file]},
      {whole_files ? "" : "line", "", rows[([](const LineTotal& total) { return u64{total.line}; })]},
      {"instructions", "instructions", rows[&LineTotal::instructions]},
      share_column(subject, rows[&LineTotal::instructions]),
      {"", whole_files ? "file" : "line", rows[place], Fit::keep_end},
  });
  view.advice = binaries.advice();
  return view;
}

}  // namespace

View by_function(Subject& subject) {
  const Profile& profile = subject.profile;
  subject.focus(subject.request.focus);
  std::vector<FunctionTotal> totals =
      subject.request.focus.empty() ? function_totals(profile) : stack_function_totals(profile);
  std::erase_if(totals, [&](const FunctionTotal& total) { return !subject.wants(total.frame); });
  const Rows rows(std::move(totals), subject.limit, &FunctionTotal::instructions);

  std::vector<Column> columns;
  add_function_fields(columns, subject, rows[&FunctionTotal::frame]);
  columns.push_back({"instructions", "instructions", rows[&FunctionTotal::instructions]});
  columns.push_back(share_column(subject, rows[&FunctionTotal::instructions]));
  if (has_stacks(profile)) {
    columns.push_back({"inclusive", "inclusive", rows[&FunctionTotal::inclusive]});
    columns.push_back(share_column(subject, rows[&FunctionTotal::inclusive]));
  }
  columns.push_back({"calls", "calls", rows[&FunctionTotal::calls]});
  const auto is_exact = [exact = exact_modules(profile)](const FunctionTotal& total) -> bool {
    return total.frame.module != kNoModule && exact[total.frame.module];
  };
  columns.push_back({"exact", "", rows[is_exact]});
  columns.push_back(module_column(subject, rows[&FunctionTotal::frame]));
  columns.push_back(name_column(subject, rows[&FunctionTotal::frame], "function"));
  View view = rows.view(std::move(columns));
  view.hint = naming_hint(subject, view.table.rows, rows[&FunctionTotal::frame], rows[&FunctionTotal::instructions]);
  return view;
}

View by_module(Subject& subject) {
  struct Row {
    std::string path;
    std::string build_id;
    u64 instructions = 0;
    bool exact = false;
  };
  const Profile& profile = subject.profile;
  subject.focus(subject.request.focus);
  const size_t folded = profile.modules.size();
  std::vector<u64> totals(folded + 1);
  if (subject.request.focus.empty()) {
    for (ModuleId id = 0; id < folded; id++) totals[id] = instruction_total(profile.modules[id]);
  } else {
    for (const FunctionTotal& total : stack_function_totals(profile)) {
      add_to(totals[std::min<size_t>(total.frame.module, folded)], total.instructions);
    }
  }
  std::vector<bool> has_gap(folded + 1);
  for (const Gap& gap : profile.gaps) has_gap[std::min<size_t>(gap.module, folded)] = true;

  const std::vector<bool> exact = exact_modules(profile);
  std::vector<Row> list;
  for (ModuleId id = 0; id < folded; id++) {
    const Module& module = profile.modules[id];
    if (subject.wants(id) && (totals[id] > 0 || has_gap[id])) {
      list.push_back({module.path, module.build_id, totals[id], exact[id]});
    }
  }
  if (totals[folded] > 0 && subject.wants(kNoModule)) list.push_back({frame_name(profile, {}), "", totals[folded]});
  const Rows rows(std::move(list), subject.limit, &Row::instructions);
  return rows.view({
      {"module", "", rows[&Row::path]},
      {"build_id", "", rows[([](const Row& row) { return row.build_id.empty() ? Cell() : row.build_id; })]},
      {"instructions", "instructions", rows[&Row::instructions]},
      share_column(subject, rows[&Row::instructions]),
      {"exact", "exact", rows[&Row::exact]},
      {"", "module", rows[&Row::path], Fit::keep_end},
  });
}

View by_instruction(Subject& subject) {
  struct Row {
    Frame place;
    u64 count = 0;
  };
  const std::vector<Module>& modules = subject.profile.modules;
  std::vector<Row> list;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!subject.wants(id)) continue;
    AddressFilter is_wanted(subject, id);
    for (const InstructionCount& instruction : instruction_counts(modules[id])) {
      if (is_wanted(instruction.address)) list.push_back({{id, instruction.address}, instruction.count});
    }
  }
  const Rows rows(std::move(list), subject.limit, &Row::count);
  const auto function = [&modules](const Row& row) {
    return function_name(*function_at(modules[row.place.module], row.place.address));
  };
  return rows.view({
      {"module", "", rows[([&modules](const Row& row) { return modules[row.place.module].path; })]},
      {"address", "address", rows[([](const Row& row) { return Address{row.place.address}; })]},
      {"count", "count", rows[&Row::count]},
      share_column(subject, rows[&Row::count]),
      module_column(subject, rows[&Row::place]),
      {"", "function", rows[function], Fit::name},
  });
}

View by_branch(Subject& subject) {
  struct Row : Edge {
    ModuleId module = kNoModule;
  };
  const std::vector<Module>& modules = subject.profile.modules;
  std::vector<Row> list;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!subject.wants(id)) continue;
    AddressFilter is_wanted(subject, id);
    for (const Edge& edge : modules[id].edges) {
      if (edge.kind != EdgeKind::fall_through && is_wanted(edge.from)) list.push_back({edge, id});
    }
  }
  const Rows rows(std::move(list), subject.limit, &Row::count);
  const auto kind = [](const Row& row) -> std::string { return row.kind == EdgeKind::call ? "call" : "jump"; };
  const auto target = [&modules](const Row& row) {
    const Module& module = modules[row.to_module];
    return place_name(module, row.to) +
           (row.to_module == row.module ? "" : fmt::format(" in {}", base_name(module.path)));
  };
  return rows.view({
      {"module", "", rows[([&modules](const Row& row) { return modules[row.module].path; })]},
      {"from", "", rows[([](const Row& row) { return Address{row.from}; })]},
      {"to_module", "", rows[([&modules](const Row& row) { return modules[row.to_module].path; })]},
      {"to", "", rows[([](const Row& row) { return Address{row.to}; })]},
      {"kind", "", rows[kind]},
      {"indirect", "", rows[&Row::indirect]},
      {"count", "taken", rows[&Row::count]},
      {"", "kind", rows[([kind](const Row& row) { return (row.indirect ? "indirect " : "") + kind(row); })]},
      module_column(subject, rows[([](const Row& row) { return Frame{row.module}; })]),
      {"", "from", rows[([&modules](const Row& row) { return place_name(modules[row.module], row.from); })], Fit::name},
      {"", "to", rows[target], Fit::name},
  });
}

View by_line(Subject& subject) { return lines_view(subject, false); }
View by_file(Subject& subject) { return lines_view(subject, true); }

}  // namespace tally::report
