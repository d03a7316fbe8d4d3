#include "profile/analysis/regroup.h"

#include <algorithm>
#include <tuple>

#include "base/support/saturate.h"
#include "profile/analysis/counts.h"
#include "profile/model/frame_index.h"
#include "profile/model/metrics.h"
#include "profile/model/query.h"

namespace tally {
namespace {

using OwnerOf = std::function<Frame(Frame)>;

void regroup_instructions(const Module& module, ModuleId id, const OwnerOf& owner_of, Profile& result) {
  FrameIndex owners;
  std::vector<u64> counts;
  u32 owner = 0;
  for (const InstructionCount& instruction : instruction_counts(module)) {
    const Frame function = owner_of({id, instruction.address});
    if (counts.empty() || owners[owner] != function) owner = owners.intern(function);
    counts.resize(owners.size());
    add_to(counts[owner], instruction.count);
  }
  constexpr u8 kOneInstruction[] = {1};
  for (u32 i = 0; i < counts.size(); i++)
    result.modules[owners[i].module].add_block(owners[i].address, counts[i], kOneInstruction);
}

void regroup_series(const Series& series, ModuleId id, const OwnerOf& owner_of, Profile& result) {
  for (const Series::Row& row : series.rows) {
    const Frame owner = owner_of({id, row.place});
    series_of(result.modules[owner.module].series, series.metric, series.system_call)
        .rows.push_back({owner.address, row.value});
  }
}

void regroup_edges(const Profile& profile, ModuleId id, const OwnerOf& owner_of, Profile& result) {
  const Module& module = profile.modules[id];
  for (Edge edge : module.edges) {
    const Function* from = function_at(module, edge.from);
    const Function* to = function_at(profile.modules[edge.to_module], edge.to);
    if (from == nullptr) continue;
    const Frame owner = owner_of({id, edge.from});
    edge.from = owner.address;
    const bool enters_function = to != nullptr && to != from && to->address == edge.to;
    if (edge.kind != EdgeKind::call && !enters_function && edge.to_module == id) {
      if (edge.kind == EdgeKind::fall_through) continue;
      edge.to = owner.address;
      edge.to_module = owner.module;
    }
    std::vector<Edge>& edges = result.modules[owner.module].edges;
    const auto key = [](const Edge& e) { return std::tie(e.from, e.to, e.to_module, e.kind, e.indirect); };
    if (!edges.empty() && key(edges.back()) == key(edge)) {
      add_to(edges.back().count, edge.count);
    } else {
      edges.push_back(edge);
    }
  }
}

}  // namespace

void regroup_counts(const Profile& profile, const OwnerOf& owner_of, Profile& result) {
  for (Module& module : result.modules) {
    module.blocks.clear();
    module.instruction_lengths.clear();
    module.edges.clear();
    module.series.clear();
  }
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    regroup_instructions(profile.modules[id], id, owner_of, result);
    regroup_edges(profile, id, owner_of, result);
    for (const Series& series : profile.modules[id].series) {
      if (std::ranges::find(profile.metrics, series.metric, &Metric::name)->is_per_function) {
        result.modules[id].series.push_back(series);
      } else {
        regroup_series(series, id, owner_of, result);
      }
    }
  }
  for (Metric& metric : result.metrics) metric.is_per_function = true;
  if (!has_gap(result, GapKind::functions_only)) result.gaps.push_back({.kind = GapKind::functions_only, .count = 1});
}

}  // namespace tally
