#include "views/diff/compare.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/saturate.h"
#include "profile/analysis/counts.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/stacks.h"
#include "profile/model/module_order.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/notes.h"

namespace tally::diff {
namespace {

constexpr std::string_view kUnnamed = "[unnamed code of ";

const Module* same_file_in(const Profile& profile, const Module& module) {
  const auto found = std::ranges::lower_bound(
      profile.modules, module, [](const Module& a, const Module& b) { return has_lesser_identity(a, b); });
  return found != profile.modules.end() && !has_lesser_identity(module, *found) ? &*found : nullptr;
}

// Two copies of one file must agree on names, though one be stripped or lie elsewhere.
void share_names(Profile& profile, const Profile& other) {
  for (Module& module : profile.modules) {
    const Module* twin = same_file_in(other, module);
    if (twin == nullptr) continue;
    for (Function& function : module.functions) {
      const Function* known = function_starting_at(*twin, function.address);
      if (known != nullptr && !known->symbol.empty()) function.symbol = known->symbol;
    }
  }
}

bool has_same_source(const Function& a, const Function& b) {
  return source_symbol(a.symbol) == source_symbol(b.symbol);
}

struct FunctionCosts {
  Frame frame;
  Costs costs;
};

// How a compiler cut a function up is no change in its calls: entering `f.cold` is no call, nor is `f` going on to
// `f.part.0`.
std::vector<FunctionCosts> flat_costs(const Profile& profile) {
  std::vector<FunctionCosts> rows;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    const size_t first = rows.size();
    const std::vector<u64> instructions = function_instructions(module);
    for (size_t i = 0; i < instructions.size(); i++) {
      const Function& function = module.functions[i];
      const bool is_whole = whole_function_symbol(function.symbol) == function.symbol;
      rows.push_back({{id, function.address}, {instructions[i], is_whole ? function.calls : 0}});
    }
    const auto costs_of = [&](const Function* function) -> Costs& {
      return rows[first + (function - module.functions.data())].costs;
    };
    for (const Edge& edge : module.edges) {
      const Function* from = edge.kind == EdgeKind::fall_through ? nullptr : function_at(module, edge.from);
      if (from == nullptr) continue;
      if (edge.kind == EdgeKind::jump) add_to(costs_of(from).taken_branches, edge.count);
      const Function* to = edge.to_module == id ? function_starting_at(module, edge.to) : nullptr;
      if (to != nullptr && is_outlined_part(to->symbol) && !is_outlined_part(from->symbol) &&
          has_same_source(*from, *to)) {
        costs_of(to).calls -= std::min(costs_of(to).calls, edge.count);
      }
    }
  }
  return rows;
}

std::vector<FunctionCosts> focused_costs(NamedProfile& input, const std::vector<std::string>& focus) {
  if (!has_stacks(input.profile)) fail("--focus needs stacks, and {} has none; record it with --stacks", input.file);
  // A gate that lost its function to a new name or to inlining must not pass in silence.
  const FunctionFilter filter(input.profile.modules, focus);
  const std::string* lost = filter.unmatched();
  if (lost != nullptr || !focus_stacks(input.profile, filter)) {
    fail("no function on any stack of {} matches '{}'; it may have been renamed or inlined", input.file,
         lost != nullptr ? *lost : focus.front());
  }
  std::vector<FunctionCosts> rows;
  for (const FunctionTotal& total : stack_function_totals(input.profile)) {
    rows.push_back({total.frame, {total.instructions, total.calls}});
  }
  return rows;
}

void add_costs(Costs& sum, const Costs& costs) {
  add_to(sum.instructions, costs.instructions);
  add_to(sum.calls, costs.calls);
  add_to(sum.taken_branches, costs.taken_branches);
}

// A library keeps its name across versions up to ".so"; the program may be called anything.
std::string role_of(const Module& module) {
  const std::string_view name = base_name(module.path);
  const size_t version = name.find(".so.");
  return module.is_program ? "the program"
                           : std::string(version == std::string_view::npos ? name : name.substr(0, version + 3));
}

class Pairing {
 public:
  void add(const Profile& profile, const Profile& other, const std::vector<FunctionCosts>& rows,
           Costs FunctionChange::* side) {
    std::vector<u64> heaviest;
    for (const auto& [frame, costs] : rows) {
      if (costs == Costs{}) continue;
      const size_t index = row_for(profile, other, frame);
      heaviest.resize(functions_.size());
      add_costs(functions_[index].*side, costs);
      if (frame.module == kNoModule || costs.instructions < heaviest[index]) continue;
      heaviest[index] = costs.instructions;
      functions_[index].module = profile.modules[frame.module].path;
    }
  }

  bool unnamed_code_changed() const {
    return std::ranges::any_of(functions_, [](const FunctionChange& row) {
      return row.name.starts_with(kUnnamed) && row.before != row.after;
    });
  }
  std::vector<FunctionChange> release() { return std::move(functions_); }

 private:
  // Code with no name is paired by address within one file, and is otherwise one row for each module.
  size_t row_for(const Profile& profile, const Profile& other, Frame frame) {
    const std::string_view symbol = frame_symbol(profile, frame);
    std::string name = symbol.empty() ? frame_name(profile, frame) : comparable_name(symbol);
    std::string key = name;
    if (symbol.empty() && frame.module != kNoModule) {
      const Module& module = profile.modules[frame.module];
      if (same_file_in(other, module) != nullptr) {
        key += '\0' + identity_of(module);
      } else {
        key = name = fmt::format("{}{}]", kUnnamed, role_of(module));
      }
    }
    const auto [entry, is_new] = index_.try_emplace(std::move(key), functions_.size());
    if (is_new) functions_.push_back({std::move(name)});
    return entry->second;
  }

  std::vector<FunctionChange> functions_;
  std::unordered_map<std::string, size_t> index_;
};

std::vector<FunctionChange> biggest_changes(std::vector<FunctionChange> functions) {
  std::erase_if(functions, [](const FunctionChange& function) { return function.before == function.after; });
  const auto rank = [](const FunctionChange& function) {
    const auto nearness = [&](u64 Costs::* field) {
      const auto [least, most] = std::minmax(function.before.*field, function.after.*field);
      return ~(most - least);
    };
    return std::tuple(nearness(&Costs::instructions), nearness(&Costs::calls), nearness(&Costs::taken_branches),
                      std::string_view(function.name), std::string_view(function.module));
  };
  std::ranges::sort(functions, {}, rank);
  return functions;
}

}  // namespace

Comparison compare(NamedProfile before, NamedProfile after, const std::vector<std::string>& focus) {
  share_names(before.profile, after.profile);
  share_names(after.profile, before.profile);
  Comparison result{.focus = focus};
  Pairing pairing;
  const auto measure = [&](NamedProfile& input, const Profile& other, Costs FunctionChange::* side) {
    const std::vector<FunctionCosts> rows = focus.empty() ? flat_costs(input.profile) : focused_costs(input, focus);
    pairing.add(input.profile, other, rows, side);
    Side summary{input.file};
    for (const FunctionCosts& row : rows) add_costs(summary.total, row.costs);
    summary.exact = std::ranges::none_of(input.profile.gaps, spoils_counts, &Gap::kind);
    for (const std::string& note : report::gap_notes(input.profile)) result.notes.push_back(input.file + ": " + note);
    return summary;
  };
  result.before = measure(before, after.profile, &FunctionChange::before);
  result.after = measure(after, before.profile, &FunctionChange::after);
  if (before.profile.runs != after.profile.runs) {
    result.notes.push_back(
        fmt::format("the profiles sum different numbers of runs: {} and {}", before.profile.runs, after.profile.runs));
  }
  if (pairing.unnamed_code_changed()) {
    result.notes.emplace_back("functions with no symbol cannot be paired between builds, so each module's are summed");
  }
  result.functions = biggest_changes(pairing.release());
  return result;
}

}  // namespace tally::diff
