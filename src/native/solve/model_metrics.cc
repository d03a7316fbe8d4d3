#include "native/solve/model_metrics.h"

#include <algorithm>

#include "profile/model/metrics.h"

namespace tally::solve {
namespace {

struct Names {
  std::string_view own;
  std::string_view valgrinds;
};

// In the order of abi::Account::Model, and then the two kinds of branch.
constexpr Names kNames[] = {{"i1_misses", "i1mr"},  {"ll_misses", "ilmr"},  {"d1_misses", "d1mr"},
                            {"ll_misses", "dlmr"},  {"d1_misses", "d1mw"},  {"ll_misses", "dlmw"},
                            {"mispredicts", "bcm"}, {"mispredicts", "bim"}, {"reads", "dr"},
                            {"writes", "dw"},       {"branches", "bc"},     {"branches", "bi"}};

// In instructions.
constexpr std::pair<std::string_view, u64> kCosts[] = {
    {"i1_misses", 20}, {"d1_misses", 20}, {"ll_misses", 150}, {"mispredicts", 75}};

u32 value_for(abi::Access::Kind kind, const abi::Settings& settings) {
  if (kind >= abi::Access::conditional_branch)
    return abi::Account::kValues + (kind == abi::Access::indirect_branch ? 1 : 0);
  const bool is_write =
      kind == abi::Access::write || (kind == abi::Access::modify && settings.counts_updates_as_writes);
  return is_write ? abi::Account::kWrites : abi::Account::kReads;
}

// `cost` holds the instructions so far.
void add_cost(std::vector<Series>& list, Series cost) {
  for (const auto& [metric, weight] : kCosts) {
    for (const auto [place, value] : series_of(list, metric).rows) cost.rows.push_back({place, weight * value});
  }
  list.push_back(std::move(cost));
}

}  // namespace

std::vector<Metric> model_metrics(bool is_stand_in) {
  std::vector<Metric> metrics;
  for (const Names& names : kNames) {
    if (is_stand_in) metrics.push_back({std::string(names.valgrinds), "count", known_metric(names.own).kind});
  }
  for (const KnownMetric& known : known_metrics()) {
    if (!is_stand_in && known.flag == "--simulate") metrics.push_back(known_metric(known.name));
  }
  return metrics;
}

std::string_view model_metric_name(u32 value, bool is_stand_in) {
  return is_stand_in ? kNames[value].valgrinds : kNames[value].own;
}

void add_derived_model_metrics(Profile& profile, const Catalog& catalog, const abi::Settings& settings) {
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const abi::Graph* graph = catalog[id].graph.get();
    Module& module = profile.modules[id];
    Series cost{"cost"};
    for (const Block& block : graph != nullptr ? std::span(module.blocks) : std::span<Block>()) {
      u64 address = block.address;
      const abi::Access* access =
          std::ranges::lower_bound(graph->accesses, address - graph->link_base, {}, &abi::Access::address);
      for (const u8 length : module.lengths_of(block)) {
        cost.rows.push_back({address, block.count});
        for (; access != graph->accesses.end() && graph->link_base + access->address <= address; access++) {
          if (graph->link_base + access->address != address) continue;
          series_of(module.series, model_metric_name(value_for(access->kind, settings), settings.is_stand_in))
              .rows.push_back({address, block.count});
        }
        address += length;
      }
    }
    if (!settings.is_stand_in) add_cost(module.series, std::move(cost));
  }
  for (Thread& thread : settings.is_stand_in ? std::span<Thread>() : std::span(profile.threads)) {
    Series cost{"cost"};
    for (u32 node = 0; node < thread.stacks.size(); node++) cost.rows.push_back({node, thread.stacks[node].self});
    add_cost(thread.series, std::move(cost));
  }
}

}  // namespace tally::solve
