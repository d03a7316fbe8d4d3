#include "views/diff/compare.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/saturate.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/model/module_order.h"
#include "profile/model/normalize.h"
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

// A baseline of version 1 has no code hashes, and must still be known for the same file.
void share_code_hashes(Profile& profile, const Profile& other) {
  bool has_changed = false;
  for (Module& module : profile.modules) {
    if (!module.code_hash.empty() || module.content_hash.empty()) continue;
    const auto twin = std::ranges::find(other.modules, module.content_hash, &Module::content_hash);
    if (twin == other.modules.end() || twin->code_hash.empty()) continue;
    module.code_hash = twin->code_hash;
    has_changed = true;
  }
  if (has_changed) normalize(profile);
}

// Two copies of one file must agree on names, even if one is stripped or lies elsewhere.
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

void require_stacks_in(const NamedProfile& input, std::string_view flag) {
  if (!has_stacks(input.profile)) fail("{} needs stacks, and {} has none; record it with --stacks", flag, input.file);
}

// Returns the most of the metric that may be missing from the result.
u64 focus(NamedProfile& input, const Request& request) {
  require_stacks_in(input, "--focus");
  // A gate that lost its function to a new name or to inlining must not pass in silence.
  const FunctionFilter filter(input.profile.modules, request.focus);
  const std::string* lost = filter.unmatched();
  const FocusResult result = lost == nullptr ? focus_on(input.profile, filter, request.metric) : FocusResult();
  if (!result.has_match) {
    fail("no function on any stack of {} matches '{}'; it may have been renamed or inlined", input.file,
         lost != nullptr ? *lost : request.focus.front());
  }
  return result.missing;
}

void add_costs(Costs& sum, const Costs& costs) {
  for (size_t i = 0; i < costs.size(); i++) add_to(sum[i], costs[i]);
}

// What pairs a module between builds: a library's name up to ".so", or for the program, just that it is the program.
std::string role_of(const Module& module) {
  const std::string_view name = base_name(module.path);
  const size_t version = name.find(".so.");
  return module.is_program ? "the program"
                           : std::string(version == std::string_view::npos ? name : name.substr(0, version + 3));
}

class Pairing {
 public:
  explicit Pairing(size_t measures) : measures_(measures) {}

  void add(const Profile& profile, const Profile& other, const std::vector<FunctionCosts>& rows,
           Costs FunctionChange::* side) {
    std::vector<u64> heaviest;
    for (const auto& [frame, costs] : rows) {
      if (std::ranges::max(costs) == 0) continue;
      const size_t index = row_for(profile, other, frame);
      heaviest.resize(functions_.size());
      add_costs(functions_[index].*side, costs);
      if (costs[kInstructionsAt] < heaviest[index]) continue;
      heaviest[index] = costs[kInstructionsAt];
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
    if (symbol.empty()) {
      const Module& module = profile.modules[frame.module];
      if (same_file_in(other, module) != nullptr) {
        key += '\0' + identity_of(module);
      } else {
        key = name = fmt::format("{}{}]", kUnnamed, role_of(module));
      }
    }
    const auto [entry, is_new] = index_.try_emplace(std::move(key), functions_.size());
    if (is_new) functions_.push_back({std::move(name), "", Costs(measures_), Costs(measures_)});
    return entry->second;
  }

  size_t measures_;
  std::vector<FunctionChange> functions_;
  std::unordered_map<std::string, size_t> index_;
};

std::vector<FunctionChange> biggest_changes(std::vector<FunctionChange> functions, size_t chosen) {
  std::erase_if(functions, [](const FunctionChange& function) { return function.before == function.after; });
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

void choose_measures(const NamedProfile& before, const NamedProfile& after, Comparison& result) {
  const auto has = [](const NamedProfile& input, const Metric& metric) {
    return std::ranges::count(metrics_of(input.profile), metric.name, &Metric::name) > 0;
  };
  for (const Metric& metric : metrics_of(after.profile)) {
    if (has(before, metric) && metric.name != kTakenBranches) result.measures.push_back(metric);
  }
  result.measures.insert(result.measures.begin() + kTakenBranchesAt, {std::string(kTakenBranches), "count"});
  result.chosen = std::ranges::find(result.measures, result.request.metric, &Metric::name) - result.measures.begin();
  for (const NamedProfile* input : {&before, &after}) {
    const Metric metric = require_metric(input->profile, result.request.metric, input->file);
    if (metric.kind == MetricKind::exact) continue;
    result.notes.push_back(fmt::format("{}: {} is {}", input->file, metric.name, report::describe_kind(metric)));
  }
}

// Cuts the profile down to --focus, and measures what the gate judges.
BenchmarkCosts measure_side(NamedProfile& input, const Comparison& result, Side& side) {
  const Request& request = result.request;
  const Doubts doubts(input, result.measures[result.chosen]);
  side = {.file = input.file, .exact = is_exact(input.profile)};
  BenchmarkCosts benchmarks;
  if (request.each_region) benchmarks = region_benchmarks(input.profile, request.metric, doubts);
  const u64 missing = request.focus.empty() ? 0 : focus(input, request);
  if (!request.each.empty()) {
    require_stacks_in(input, "--each");
    benchmarks.merge(function_benchmarks(input.profile, request.each, request.metric, doubts, missing));
  }
  // The value is filled in with the functions' sum.
  side.gated = request.focus.empty() ? doubts.of(0, true)
                                     : doubts.of_stacks(0, doubts.meets_uncounted_code(input.profile), missing);
  side.exact &= request.focus.empty() || !has_gap(input.profile, GapKind::stacks_lost);
  return benchmarks;
}

std::vector<Benchmark> pair_benchmarks(const BenchmarkCosts& before, const BenchmarkCosts& after) {
  std::map<std::string, Benchmark> by_name;
  for (const auto& [name, cost] : before) by_name[name].before = cost;
  for (const auto& [name, cost] : after) by_name[name].after = cost;
  std::vector<Benchmark> benchmarks;
  benchmarks.reserve(by_name.size());
  for (auto& [name, benchmark] : by_name)
    benchmarks.push_back({name, std::move(benchmark.before), std::move(benchmark.after)});
  return benchmarks;
}

void check_request(const NamedProfile& before, const NamedProfile& after, const Request& request) {
  if ((has_ir(before.profile) || has_ir(after.profile)) &&
      (has_machine_code(before.profile) || has_machine_code(after.profile))) {
    fail("{} and {} count the compiler's IR and machine instructions, which cannot be compared; record both in one way",
         before.file, after.file);
  }
  if (request.each_region && !request.focus.empty())
    fail("--each-region cannot take --focus; use --each with --region");
  if (request.each_region && before.profile.regions.empty()) require_regions(after.profile);
  for (const std::string& glob : request.each) {
    const auto lacks = [&](const NamedProfile& input) {
      return FunctionFilter(input.profile.modules, {glob}).unmatched() != nullptr;
    };
    if (lacks(before) && lacks(after))
      fail("no function of either profile matches '{}'; it may have been inlined", glob);
  }
}

}  // namespace

Comparison compare(NamedProfile before, NamedProfile after, const Request& request) {
  check_request(before, after, request);
  share_code_hashes(before.profile, after.profile);
  share_code_hashes(after.profile, before.profile);
  share_names(before.profile, after.profile);
  share_names(after.profile, before.profile);
  Comparison result{.request = request};
  choose_measures(before, after, result);
  result.mismatches = mismatches(before, after, !request.focus.empty() || !request.each.empty());
  const BenchmarkCosts old_benchmarks = measure_side(before, result, result.before);
  result.benchmarks = pair_benchmarks(old_benchmarks, measure_side(after, result, result.after));
  if (request.wants_benchmarks() && result.benchmarks.empty())
    fail("neither profile has a benchmark to compare; it may have been inlined");
  result.has_taken_branches =
      !has_gap(before.profile, GapKind::functions_only) && !has_gap(after.profile, GapKind::functions_only);

  Pairing pairing(result.measures.size());
  const auto add_side = [&](const NamedProfile& input, const Profile& other, Costs FunctionChange::* costs,
                            Side& side) {
    std::vector<FunctionCosts> rows = function_costs(input.profile, result.measures);
    side.total.assign(result.measures.size(), 0);
    for (FunctionCosts& row : rows) {
      if (!result.has_taken_branches) row.costs[kTakenBranchesAt] = 0;
      add_costs(side.total, row.costs);
    }
    side.gated.value = side.total[result.chosen];
    pairing.add(input.profile, other, rows, costs);
    for (const std::string& note : report::gap_notes(input.profile)) result.notes.push_back(input.file + ": " + note);
  };
  add_side(before, after.profile, &FunctionChange::before, result.before);
  add_side(after, before.profile, &FunctionChange::after, result.after);
  result.notes.insert(result.notes.end(), result.mismatches.begin(), result.mismatches.end());
  if (pairing.unnamed_code_changed()) {
    result.notes.emplace_back("functions with no symbol cannot be paired between builds, so each module's are summed");
  }
  result.functions = biggest_changes(pairing.release(), result.chosen);
  return result;
}

}  // namespace tally::diff
