// A sample tree whose positions are pseudo probes.
#include <algorithm>
#include <set>

#include "profile/analysis/counts.h"
#include "profile/model/query.h"
#include "views/pgo/pseudo_probes.h"
#include "views/pgo/sample_tree.h"

namespace tally::pgo {
namespace {

class ProbeCounter {
 public:
  ProbeCounter(const Profile& profile, const ExportedModule& exported)
      : profile_(profile), exported_(exported), counts_(instruction_counts(*exported.module)) {}

  void add_to(SampleTree& tree) {
    for (const ProbedFunction& function : read_pseudo_probes(exported_.binary->debug_elf())) {
      if (!is_one_word(function.name) || !ran(function)) continue;
      Instance& instance = tree.functions[origin_name(function.name)];
      // Static functions of one name share an entry. Their probes cannot be mixed unless their graphs are the same.
      if (instance.checksum != 0 && instance.checksum != function.checksum) continue;
      add(function, instance);
      instance.entries = instance.body.contains({kEntryProbe}) ? instance.body[{kEntryProbe}].count : 0;
    }
    for (const auto& [function, instructions] : exported_.instructions_by_function()) {
      if (probed_.contains(function)) tree.attributed += instructions;
    }
  }

 private:
  static constexpr u32 kEntryProbe = 1;

  bool ran(const ProbedFunction& function) const {
    return std::ranges::any_of(function.probes,
                               [&](const Probe& probe) { return count_at(counts_, probe.address) > 0; }) ||
           std::ranges::any_of(function.inlined, [&](const ProbedFunction& callee) { return ran(callee); });
  }

  // A probe that did not run gets a zero. The compiler infers counts only for probes that it has optimised away.
  u64 add(const ProbedFunction& function, Instance& instance) {
    instance.checksum = function.checksum;
    u64 total = 0;
    for (const Probe& probe : function.probes) {
      const u64 count = count_at(counts_, probe.address);
      PositionCounts& position = instance.body[{probe.number}];
      position.count += count;
      total += count;
      if (count == 0) continue;
      probed_.insert(function_at(*exported_.module, probe.address));
      if (probe.is_call) add_callees(probe.address, position);
    }
    for (const ProbedFunction& callee : function.inlined) {
      if (is_one_word(callee.name))
        total += add(callee, instance.inlined[{{callee.call_probe}, origin_name(callee.name)}]);
    }
    instance.total += total;
    return total;
  }

  void add_callees(u64 address, PositionCounts& position) const {
    for (const Edge& edge : std::ranges::equal_range(exported_.module->edges, address, {}, &Edge::from)) {
      const std::optional<Callee> callee = callee_of(profile_, exported_, edge);
      if (callee && is_one_word(callee->symbol)) position.callees[origin_name(callee->symbol)] += edge.count;
    }
  }

  const Profile& profile_;
  const ExportedModule& exported_;
  std::vector<InstructionCount> counts_;
  std::set<const Function*> probed_;
};

}  // namespace

SampleTree samples_by_probe(const ExportedModules& modules) {
  SampleTree tree;
  for (const ExportedModule& exported : modules.all()) {
    if (has_pseudo_probes(exported.binary->debug_elf())) ProbeCounter(modules.profile(), exported).add_to(tree);
  }
  return tree;
}

}  // namespace tally::pgo
