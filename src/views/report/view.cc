#include "views/report/view.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/support/file.h"
#include "base/support/phrases.h"
#include "profile/analysis/inlined.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/abridge.h"
#include "profile/names/names.h"

namespace tally::report {

using table::Cell;
using table::Column;

namespace {

// Keeps the `limit` candidates with the least keys, least first.
template <typename Key>
void keep_least(std::vector<size_t>& order, size_t limit, const Key& key) {
  std::vector<std::pair<decltype(key(0)), size_t>> keys;
  keys.reserve(order.size());
  for (const size_t candidate : order) keys.emplace_back(key(candidate), candidate);
  if (limit < keys.size()) {
    std::nth_element(keys.begin(), keys.begin() + static_cast<long>(limit), keys.end());
    keys.resize(limit);
  }
  std::sort(keys.begin(), keys.end());
  order.clear();
  for (const auto& [least, candidate] : keys) order.push_back(candidate);
}

}  // namespace

MetricRows::MetricRows(const Context& context, size_t candidates)
    : context_(&context),
      state_(std::make_shared<State>(
          State{std::vector<Values>(context.metrics.size()), std::vector<size_t>(candidates)})) {
  std::iota(state_->order.begin(), state_->order.end(), 0);
}

// Every profile with stacks has inclusive calls, and few people read them. So unless they are chosen, they decide
// neither whether a row is listed nor whether it is exact.
bool MetricRows::is_incidental(size_t metric) const {
  return metric != context_->chosen && context_->metrics[metric].name == kCalls;
}

bool MetricRows::is_counted(size_t candidate) const {
  // People who choose a metric do not want the rows that have none of it.
  const bool wants_only_chosen = context_->request.format == "text" && context_->request.metric != kInstructions;
  for (size_t metric = 0; metric < state_->values.size(); metric++) {
    const Values& v = values(metric);
    if (wants_only_chosen && metric != context_->chosen) continue;
    if (!v.self.empty() && v.self[candidate] != 0) return true;
    if (!v.inclusive.empty() && v.inclusive[candidate] != 0 && !is_incidental(metric)) return true;
  }
  return false;
}

void MetricRows::keep_hottest(Scope scope, const std::function<bool(size_t)>& is_wanted) const {
  std::vector<size_t>& order = state_->order;
  std::erase_if(order, [&](size_t candidate) { return !is_wanted(candidate); });
  const size_t wanted = order.size();
  const Request& request = context_->request;
  if (wanted > context_->limit && !request.top && request.metric == kInstructions) keep_prominent(order, scope);
  const std::vector<u64>& weights = list(context_->chosen, scope);
  keep_least(order, context_->limit, [&](size_t candidate) { return weights.empty() ? 0 : ~weights[candidate]; });
  state_->left_out = wanted - order.size();
}

// A function that is slow but runs few instructions must not be cut from the default report.
void MetricRows::keep_prominent(std::vector<size_t>& order, Scope scope) const {
  std::vector<size_t> shown;
  for (size_t metric = 0; metric < context_->metrics.size(); metric++) {
    if (context_->is_in_text(metric) && !list(metric, scope).empty() && context_->totals[metric] > 0)
      shown.push_back(metric);
  }
  if (shown.size() < 2) return;
  keep_least(order, context_->limit, [&](size_t candidate) {
    double share = 0;
    for (const size_t metric : shown) {
      share = std::max(
          share, static_cast<double>(list(metric, scope)[candidate]) / static_cast<double>(context_->totals[metric]));
    }
    return -share;
  });
}

Column MetricRows::column(size_t metric, Scope scope, std::string heading) const {
  const std::string& name = context_->metrics[metric].name;
  const auto cell = [rows = *this, metric, scope](size_t row) {
    const Values& values = rows.values(metric);
    const std::vector<bool>& exact = scope == Scope::self ? values.is_self_exact : values.is_inclusive_exact;
    const size_t candidate = rows.candidate_at(row);
    return rows.context_->amount(metric, rows.list(metric, scope)[candidate], exact.empty() || exact[candidate]);
  };
  return {scope == Scope::self ? name : (name == kInstructions ? "inclusive" : "inclusive_" + name), std::move(heading),
          cell};
}

Column MetricRows::share_column(size_t metric, Scope scope) const {
  const auto share = [rows = *this, metric, scope](size_t row) {
    return share_text(rows.list(metric, scope)[rows.candidate_at(row)], rows.context_->totals[metric]);
  };
  return {.heading = "share", .cell = share, .is_figure = true};
}

std::function<bool(size_t)> MetricRows::is_exact(Scope scope) const {
  return [rows = *this, scope](size_t row) {
    for (size_t metric = 0; metric < rows.state_->values.size(); metric++) {
      if (rows.is_incidental(metric)) continue;
      const Values& values = rows.values(metric);
      const std::vector<bool>& exact = scope == Scope::self ? values.is_self_exact : values.is_inclusive_exact;
      if (!exact.empty() && !exact[rows.candidate_at(row)]) return false;
    }
    return true;
  };
}

void MetricRows::add_main_columns(Columns& columns) const {
  const size_t chosen = context_->chosen;
  columns.push_back(column(chosen, Scope::self, context_->metrics[chosen].name));
  columns.push_back(share_column(chosen, Scope::self));
  const size_t first_inclusive = columns.size();
  if (!values(chosen).inclusive.empty()) {
    columns.push_back(column(chosen, Scope::inclusive, "inclusive"));
    columns.push_back(share_column(chosen, Scope::inclusive));
  }
  const size_t first_other = columns.size();
  add_prominent_columns(columns, Scope::self);
  for (size_t i = first_inclusive; i < first_other; i++) columns[i].is_minor = columns.size() > first_other;
}

void MetricRows::add_prominent_columns(Columns& columns, Scope scope) const {
  const size_t instructions = context_->index_of(kInstructions);
  for (size_t metric = 0; metric < context_->metrics.size(); metric++) {
    if (!context_->is_in_text(metric) || list(metric, scope).empty()) continue;
    const std::string& name = context_->metrics[metric].name;
    if (metric != context_->chosen) columns.push_back(column(metric, scope, name));
    if (name != kCpuTime || list(instructions, scope).empty()) continue;
    if (metric != context_->chosen) columns.push_back(share_column(metric, scope));
    const auto ratio = [rows = *this, metric, instructions, scope](size_t row) -> Cell {
      const u64 time = rows.list(metric, scope)[rows.candidate_at(row)];
      const u64 count = rows.list(instructions, scope)[rows.candidate_at(row)];
      return count == 0 || time == 0 ? Cell() : table::Amount{.value = time, .per = count, .is_estimate = true};
    };
    columns.push_back({"ns_per_instruction", "ns/instr", ratio});
  }
}

void MetricRows::add_calls_column(Columns& columns) const {
  const size_t calls = context_->index_of(kCalls);
  if (calls == context_->chosen) return;
  columns.push_back(column(calls, Scope::self, std::string(kCalls)));
  columns.back().is_minor = true;
}

View MetricRows::view(Columns columns) const {
  const auto add = [&](Column field) {
    if (std::ranges::count(columns, field.key, &Column::key) == 0) columns.push_back(std::move(field));
  };
  for (size_t metric = 0; metric < context_->metrics.size(); metric++) {
    if (!values(metric).self.empty()) add(column(metric, Scope::self));
    if (values(metric).inclusive.empty()) continue;
    Column inclusive = column(metric, Scope::inclusive);
    add(inclusive);
    inclusive.key = "inclusive_" + context_->metrics[metric].name;
    add(std::move(inclusive));
  }
  return {{std::move(columns), size()}, state_->left_out};
}

void add_function_fields(Columns& columns, const Context& context, const FrameOf& function, const std::string& prefix) {
  const Profile& profile = context.profile;
  const auto add = [&](const char* key, Cell (*cell)(const Profile&, Frame)) {
    columns.push_back(
        {prefix + key, "", [&profile, function, cell](size_t row) { return cell(profile, function(row)); }});
  };
  add("module",
      [](const Profile& p, Frame f) -> Cell { return f.module == kNoModule ? "" : p.modules[f.module].path; });
  add("address", [](const Profile& p, Frame f) -> Cell {
    return is_only_inlined(p, f) ? Cell() : table::Address{f.module == kNoModule ? 0 : f.address};
  });
  add("name", [](const Profile& p, Frame f) -> Cell { return f == kNoCaller ? "[no caller]" : frame_name(p, f); });
  add("symbol", [](const Profile& p, Frame f) {
    const std::string_view symbol = frame_symbol(p, f);
    return symbol.empty() ? Cell() : std::string(symbol);
  });
  if (context.request.inlines) add("inlined", [](const Profile& p, Frame f) -> Cell { return is_only_inlined(p, f); });
}

std::string shown_name(const Profile& profile, Frame function) {
  return frame_name(profile, function) + std::string(is_only_inlined(profile, function) ? kInlinedMark : "");
}

Column module_column(const Context& context, FrameOf function) {
  const auto name = [&context, function = std::move(function)](size_t row) {
    const ModuleId module = function(row).module;
    return std::string(module == kNoModule ? "" : base_name(context.profile.modules[module].path));
  };
  return {.heading = "module", .cell = name, .fit = table::Fit::keep_start, .is_minor = true};
}

Column name_column(const Context& context, FrameOf function, std::string heading) {
  const auto name = [&context, function = std::move(function)](size_t row) {
    return function(row) == kNoCaller ? "[no caller]" : shown_name(context.profile, function(row));
  };
  return {"", std::move(heading), name, table::Fit::name};
}

std::string place_name(const Module& module, u64 address) {
  const Function* function = function_at(module, address);
  if (function == nullptr || function->symbol.empty()) return fmt::format("{:#x}", address);
  const u64 offset = address - function->address;
  return offset == 0 ? function_name(*function) : fmt::format("{}+{:#x}", function_name(*function), offset);
}

std::vector<size_t> metrics_by_address(const Context& context) {
  std::vector<size_t> metrics;
  for (size_t metric = 0; metric < context.metrics.size(); metric++) {
    if (metric == context.chosen || !context.metrics[metric].is_per_function) metrics.push_back(metric);
  }
  return metrics;
}

void advise_if_per_function(const Context& context, View& view) {
  const Metric& metric = context.metrics[context.chosen];
  if (!metric.is_per_function) return;
  view.advice.push_back(
      fmt::format("note: {} is known for whole functions only, and is shown at the start of each", metric.name));
}

std::vector<u64> wanted_node_values(const Context& context, const Thread& thread, size_t metric) {
  std::vector<u64> values = node_values(thread, context.metrics[metric].name);
  for (size_t i = 0; i < values.size() && !context.request.modules.empty(); i++) {
    if (!context.wants(thread.stacks[i].frame.module)) values[i] = 0;
  }
  return values;
}

}  // namespace tally::report
