#include "views/source/plt.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "binary/symbols/binary.h"
#include "profile/analysis/call_edges.h"
#include "profile/analysis/regroup.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/names/names.h"

namespace tally::source {
namespace {

// The stubs of a library's own ifuncs have no name.
std::set<Frame> find_stubs(const Profile& profile, const symbols::SearchOptions& search) {
  symbols::Binaries binaries(profile, search);
  std::set<Frame> stubs;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    for (const Function& function : profile.modules[id].functions) {
      const symbols::Binary* binary = function.symbol.empty() ? binaries.find(id) : nullptr;
      if (function.symbol.ends_with("@plt") ||
          (binary != nullptr && symbols::is_in_plt(binary->elf(), function.address)))
        stubs.insert({id, function.address});
    }
  }
  return stubs;
}

// A stub that is bound lazily and runs once has no edge to its target: the loader jumps there. Its name then tells.
std::map<Frame, Frame> find_targets(const Profile& profile, const std::set<Frame>& stubs) {
  const auto plain_symbol = [&](Frame frame) {
    const std::string_view symbol = frame_symbol(profile, frame);
    return symbol.substr(0, symbol.find('@'));
  };
  std::map<Frame, std::set<Frame>> by_edge;
  std::map<std::string_view, std::set<Frame>> by_name;
  for (const CallEdge& edge : call_edges(profile)) {
    if (stubs.contains(edge.callee) || !edge.is_tail_call) continue;
    if (stubs.contains(edge.caller)) by_edge[edge.caller].insert(edge.callee);
    if (edge.caller.module != edge.callee.module) by_name[plain_symbol(edge.callee)].insert(edge.callee);
  }
  by_name.erase("");
  std::map<Frame, Frame> targets;
  for (const Frame stub : stubs) {
    const std::set<Frame>& found = by_edge.contains(stub) ? by_edge[stub] : by_name[plain_symbol(stub)];
    if (found.size() == 1 && !profile.modules[found.begin()->module].blocks.empty()) targets[stub] = *found.begin();
  }
  return targets;
}

// Every call of a stub is a call of its target already.
void fold_in_stacks(Thread& thread, const std::map<Frame, Frame>& targets) {
  const auto fold = [&](Frame& frame) {
    const auto target = targets.find(frame);
    if (target != targets.end()) frame = target->second;
    return target != targets.end();
  };
  for (StackNode& node : thread.stacks) {
    if (fold(node.frame)) node.calls = 0;
  }
  for (FoldedTotal& total : thread.folded) {
    fold(total.caller);
    if (fold(total.callee)) total.calls = 0;
  }
}

}  // namespace

void fold_plt_stubs(Profile& profile, const symbols::SearchOptions& search) {
  const std::map<Frame, Frame> targets = find_targets(profile, find_stubs(profile, search));
  Profile flat{.modules = profile.modules, .metrics = profile.metrics};
  // A stub moves as a whole, with the values that are known for whole functions only.
  for (Metric& metric : flat.metrics) metric.is_per_function = false;
  const auto function_of = [&](Frame place) {
    const Function* function = function_at(flat.modules[place.module], place.address);
    return Frame{place.module, function != nullptr ? function->address : place.address};
  };
  const auto owner_of = [&](Frame place) {
    const auto target = targets.find(function_of(place));
    return target != targets.end() ? target->second : function_of(place);
  };
  for (ModuleId id = 0; id < flat.modules.size(); id++) {
    std::erase_if(flat.modules[id].edges,
                  [&](const Edge& edge) { return targets.contains(function_of({id, edge.from})); });
    for (Edge& edge : flat.modules[id].edges) {
      const auto target = targets.find({edge.to_module, edge.to});
      if (target != targets.end())
        std::tie(edge.to_module, edge.to) = std::pair(target->second.module, target->second.address);
    }
    for (Function& function : profile.modules[id].functions) {
      if (targets.contains({id, function.address})) function.calls = 0;
    }
  }
  regroup_counts(flat, owner_of, profile);
  for (Thread& thread : profile.threads) fold_in_stacks(thread, targets);
  normalize(profile);
}

}  // namespace tally::source
