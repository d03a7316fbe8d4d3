#include "views/diff/function_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/support/saturate.h"
#include "profile/analysis/values.h"
#include "profile/model/module_order.h"
#include "profile/model/query.h"
#include "profile/names/names.h"

namespace tally::diff {
namespace {

constexpr std::string_view kUnnamed = "[unnamed code of ";

bool has_same_source(const Function& a, const Function& b) {
  return source_symbol(a.symbol) == source_symbol(b.symbol);
}

struct FunctionCosts {
  Frame frame;
  Costs costs;
};

// A compiler that splits a function must not seem to change its calls. So entering `f.cold` is not counted as a call,
// and neither is `f` going on to `f.part.0`.
std::vector<FunctionCosts> function_costs(const Profile& profile, const std::vector<Metric>& measures) {
  std::vector<FunctionCosts> rows;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    const size_t first = rows.size();
    for (const Function& function : module.functions) rows.push_back({{id, function.address}, Costs(measures.size())});
    for (size_t measure = 0; measure < measures.size(); measure++) {
      const std::vector<u64> values = function_values(module, measures[measure].name);
      for (size_t i = 0; i < values.size(); i++) {
        const std::string& symbol = module.functions[i].symbol;
        if (measure != kCallsAt || whole_function_symbol(symbol) == symbol) rows[first + i].costs[measure] = values[i];
      }
    }
    const auto costs_of = [&](const Function* function) -> Costs& {
      return rows[first + (function - module.functions.data())].costs;
    };
    for (const Edge& edge : module.edges) {
      const Function* from = edge.kind == EdgeKind::fall_through ? nullptr : function_at(module, edge.from);
      if (from == nullptr) continue;
      if (edge.kind == EdgeKind::jump) add_to(costs_of(from)[kTakenBranchesAt], edge.count);
      const Function* to = edge.to_module == id ? function_starting_at(module, edge.to) : nullptr;
      if (to != nullptr && is_outlined_part(to->symbol) && !is_outlined_part(from->symbol) &&
          has_same_source(*from, *to)) {
        take_from(costs_of(to)[kCallsAt], edge.count);
      }
    }
  }
  return rows;
}

void add_costs(Costs& sum, const Costs& costs) {
  for (size_t i = 0; i < costs.size(); i++) add_to(sum[i], costs[i]);
}

Costs& costs_in(FunctionChange& row, size_t side) { return side == kOld ? row.before : row.after; }

}  // namespace

FunctionRows::FunctionRows(BothSides<const Profile*> profiles, const std::vector<Metric>& measures,
                           bool has_taken_branches) {
  BothSides<std::vector<FunctionCosts>> lists;
  for_both_sides([&](size_t side) { lists[side] = function_costs(*profiles[side], measures); });
  for (const size_t side : {kOld, kNew}) {
    totals_[side].resize(measures.size());
    std::vector<u64> heaviest;
    for (auto& [frame, costs] : lists[side]) {
      if (!has_taken_branches) costs[kTakenBranchesAt] = 0;
      if (std::ranges::max(costs) == 0) continue;
      const size_t index = row_for(*profiles[side], *profiles[1 - side], frame);
      FunctionChange& row = rows_[index].change;
      add_costs(totals_[side], costs);
      add_costs(costs_in(row, side), costs);
      rows_[index].frames[side].push_back(frame);
      heaviest.resize(rows_.size());
      if (costs[kInstructionsAt] < heaviest[index]) continue;
      heaviest[index] = costs[kInstructionsAt];
      row.module = profiles[side]->modules[frame.module].path;
    }
  }
}

// Code with no name is paired by address within one file, and is otherwise one row for each module.
size_t FunctionRows::row_for(const Profile& profile, const Profile& other, Frame frame) {
  const std::string_view symbol = frame_symbol(profile, frame);
  std::string name = symbol.empty() ? frame_name(profile, frame) : comparable_name(symbol);
  std::string key = name;
  if (symbol.empty()) {
    const Module& module = profile.modules[frame.module];
    if (same_file_in(other, module) != nullptr) {
      key += '\0' + identity_of(module);
    } else {
      key = name = fmt::format("{}{}]", kUnnamed, role_of(module));
    }
  }
  const auto [entry, is_new] = index_.try_emplace(std::move(key), rows_.size());
  const Costs zero(totals_[kOld].size());
  if (is_new) rows_.push_back({{std::move(name), "", zero, zero}, {}, !symbol.empty()});
  return entry->second;
}

bool FunctionRows::unnamed_code_changed() const {
  return std::ranges::any_of(rows_, [](const Row& row) {
    return row.change.name.starts_with(kUnnamed) && row.change.before != row.change.after;
  });
}

void FunctionRows::join(const std::string& old_name, const std::string& new_name, bool is_renamed) {
  if (!index_.contains(old_name) || !index_.contains(new_name)) return;
  FunctionChange& before = rows_[index_.at(old_name)].change;
  FunctionChange& after = rows_[index_.at(new_name)].change;
  std::swap(before.before, after.before);
  if (is_renamed) after.old_name = old_name;
  if (after.remark.empty()) after.remark = before.remark;
}

void FunctionRows::remark_on(const std::string& name, std::string_view remark) {
  if (const auto found = index_.find(name); found != index_.end()) rows_[found->second].change.remark = remark;
}

std::vector<FunctionChange> FunctionRows::biggest_changes(size_t chosen) const {
  std::vector<FunctionChange> functions;
  functions.reserve(rows_.size());
  for (const Row& row : rows_) functions.push_back(row.change);
  std::erase_if(functions, [](const FunctionChange& function) {
    return function.before == function.after && function.old_name.empty();
  });
  const auto rank = [chosen](const FunctionChange& function) {
    const auto nearness = [&](size_t measure) {
      const auto [least, most] = std::minmax(function.before[measure], function.after[measure]);
      return ~(most - least);
    };
    return std::tuple(nearness(chosen), nearness(kInstructionsAt), nearness(kCallsAt), nearness(kTakenBranchesAt),
                      std::string_view(function.name), std::string_view(function.module));
  };
  std::ranges::sort(functions, {}, rank);
  return functions;
}

}  // namespace tally::diff
