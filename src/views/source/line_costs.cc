#include "views/source/line_costs.h"

#include <algorithm>

#include "profile/model/query.h"

namespace tally::source {
namespace {

bool is_call(const Module& module, const Function& function, Frame instruction) {
  const auto edges = std::ranges::equal_range(module.edges, instruction.address, {}, &Edge::from);
  return std::ranges::any_of(edges, [&](const Edge& edge) {
    return edge.kind == EdgeKind::call || edge.to_module != instruction.module ||
           (edge.to != function.address && function_starting_at(module, edge.to) != nullptr);
  });
}

}  // namespace

InclusiveSums line_sums(Positions& positions, const std::function<bool(ModuleId)>& is_wanted) {
  const auto lines_of = [&positions, is_wanted](Frame instruction, std::vector<u32>& labels) {
    if (!is_wanted(instruction.module)) return;
    for (u32 at = positions.at(instruction); at != kNone; at = positions[at].outer) {
      if (!positions.line(positions[at].line).file.empty()) labels.push_back(positions[at].line);
    }
  };
  return {positions, {lines_of}};
}

FunctionLineCosts::FunctionLineCosts(Positions& positions, const Metric& metric, const std::set<Frame>& functions)
    : positions_(positions) {
  const auto labels_of = [&](Frame instruction, std::vector<u32>& labels) {
    const Module& module = positions.profile().modules[instruction.module];
    const Function* listed = function_at(module, instruction.address);
    if (listed == nullptr) return;
    const Frame function{instruction.module, listed->address};
    if (!functions.empty() && !functions.contains(function)) return;
    if (is_call(module, *listed, instruction)) labels.push_back(labels_.intern(instruction));
    for (u32 at = positions.at(instruction); at != kNone; at = positions[at].outer)
      labels.push_back(line_label(function, positions[at].line));
  };
  sums_ = InclusiveSums(positions, {labels_of}).of(metric);
}

u32 FunctionLineCosts::line_label(Frame function, u32 line) {
  return labels_.intern({kNoModule, u64{functions_.intern(function)} << 32 | line});
}

InclusiveSum FunctionLineCosts::of_line(Frame function, const symbols::SourceLine& line) {
  const u32 label = line_label(function, positions_.line_id(line));
  return label < sums_.size() ? sums_[label] : InclusiveSum();
}

InclusiveSum FunctionLineCosts::of_call(Frame instruction) const {
  const u32 label = labels_.find(instruction);
  return label < sums_.size() ? sums_[label] : InclusiveSum();
}

}  // namespace tally::source
