#include "profile/analysis/call_edges.h"

#include "profile/model/query.h"

namespace tally {

std::vector<CallEdge> call_edges(const Profile& profile) {
  std::vector<CallEdge> calls;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    for (const Edge& edge : profile.modules[id].edges) {
      const Function* caller = function_at(profile.modules[id], edge.from);
      const Function* callee = function_at(profile.modules[edge.to_module], edge.to);
      if (caller == nullptr || callee == nullptr) continue;
      const bool is_jump = edge.kind != EdgeKind::call;
      if (is_jump && (callee == caller || callee->address != edge.to)) continue;
      calls.push_back({{id, caller->address}, edge.from, {edge.to_module, callee->address}, edge.count, is_jump});
    }
  }
  return calls;
}

}  // namespace tally
