#include "views/diff/inlining.h"

#include <algorithm>
#include <utility>

#include "profile/analysis/call_edges.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"

namespace tally::diff {
namespace {

using source::kNone;

// For each function, those that inline it and those that call it.
struct Uses {
  std::map<std::string_view, std::set<std::string_view>> inlined_in;
  std::map<std::string_view, std::set<std::string_view>> called_by;
};

Uses uses_of(SideSource& side, const std::set<Frame>& changed) {
  source::Positions& positions = side.positions;
  const auto function_at_position = [&](u32 position) {
    return position == kNone ? kNone : positions[position].function;
  };
  const auto name_of = [&](u32 function) {
    return function == kNone ? std::string_view() : positions.function(function).name;
  };
  Uses uses;
  std::set<std::pair<u32, u32>> inlined;
  for (const ModuleId id : side.own_modules()) {
    const Module& module = side.profile.modules[id];
    if (side.binaries.debug_info(id).empty()) continue;
    u32 previous = kNone;
    for (const InstructionCount& instruction : instruction_counts(module)) {
      if (!changed.contains({id, function_at(module, instruction.address)->address})) continue;
      u32 at = positions.at({id, instruction.address});
      if (std::exchange(previous, at) == at) continue;
      for (; at != kNone && positions[at].outer != kNone; at = positions[at].outer)
        inlined.emplace(positions[at].function, function_at_position(positions[at].outer));
    }
  }
  for (const auto& [callee, caller] : inlined) uses.inlined_in[name_of(callee)].insert(name_of(caller));
  for (const CallEdge& edge : call_edges(side.profile)) {
    if (side.is_shared(edge.callee.module) || !changed.contains(edge.callee)) continue;
    const Function& entered = *function_starting_at(side.profile.modules[edge.callee.module], edge.callee.address);
    if (positions.frame_of(edge.callee.module, entered) != edge.callee) continue;
    const u32 callee = function_at_position(positions.outermost(positions.at(edge.callee)));
    const u32 caller = function_at_position(positions.at({edge.caller.module, edge.site}));
    uses.called_by[name_of(callee)].insert(name_of(caller));
  }
  uses.inlined_in.erase("");
  return uses;
}

// Whether a caller that inlined the function on the one side calls it on the other. The function can be that caller
// itself, when GCC splits off `f.part.0`. A caller may also have a new name, so it is enough that the function ran only
// inlined on the one side, and only out of line on the other.
bool is_called_instead(std::string_view name, Uses& inlining, Uses& calling) {
  const std::set<std::string_view>& callers = calling.called_by[name];
  const std::set<std::string_view>& earlier_callers = inlining.called_by[name];
  if (!callers.empty() && earlier_callers.empty() && !calling.inlined_in.contains(name)) return true;
  return std::ranges::any_of(callers, [&](std::string_view caller) {
    return !earlier_callers.contains(caller) && (caller == name || inlining.inlined_in.at(name).contains(caller));
  });
}

}  // namespace

std::map<std::string, std::string_view> find_inlining_changes(BothSides<SideSource>& sides,
                                                              const BothSides<std::set<Frame>>& changed) {
  BothSides<Uses> uses;
  for_both_sides([&](size_t side) { uses[side] = uses_of(sides[side], changed[side]); });
  std::map<std::string, std::string_view> changes;
  for (const size_t side : {kOld, kNew}) {
    for (const auto& [name, callers] : uses[side].inlined_in) {
      if (!is_called_instead(name, uses[side], uses[1 - side])) continue;
      const auto [entry, is_new] =
          changes.try_emplace(std::string(name), side == kOld ? "no longer inlined" : "now inlined");
      if (!is_new) entry->second = "inlined elsewhere";
    }
  }
  return changes;
}

}  // namespace tally::diff
