#include "native/solve/profile_builder.h"

#include "base/support/parallel.h"
#include "native/solve/solver.h"
#include "profile/model/query.h"

namespace tally::solve {
namespace {

using abi::CodeRecord;

std::vector<Solution> solve_modules(const Catalog& catalog, const Readings& readings, Profile& profile) {
  // Starting threads takes longer than solving a short run.
  constexpr size_t kRowsWorthThreads = 20'000;
  std::vector<Solution> solutions(catalog.size());
  size_t rows = 0;
  for (const ModuleReadings& module : readings.modules) rows += module.counters.rows().size();
  const auto solve = [&](size_t index) {
    const auto id = static_cast<ModuleId>(index);
    if (catalog[id].graph != nullptr)
      solutions[id] = solve_module(*catalog[id].graph, readings.modules[id], id, profile.modules[id]);
  };
  if (rows >= kRowsWorthThreads) {
    parallel_for(catalog.size(), solve);
  } else {
    for (size_t id = 0; id < catalog.size(); id++) solve(id);
  }
  return solutions;
}

// A thread that was cut off leaves one unit of flow unaccounted for, so no count can be further below zero than there
// are such threads. Anything worse is a fault, unless counts are already known to be lost.
void check_solutions(const std::vector<Solution>& solutions, Gaps& gaps) {
  for (const Solution& solution : solutions)
    gaps.add(GapKind::cut_off, "a signal handler did not return to it", solution.half_made_counts);
  const u64 allowed = gaps.count(GapKind::unexplained) != 0 ? ~u64{0} : gaps.count(GapKind::cut_off);
  for (ModuleId id = 0; id < solutions.size(); id++) {
    if (solutions[id].worst_contradiction > allowed) {
      gaps.add(GapKind::unexplained, "its counters contradict each other", solutions[id].contradictions, id);
    }
  }
}

void add_module_gaps(const Catalog& catalog, Readings& readings, const LeftOutFiles& left_out, Profile& profile) {
  std::vector<u64> transfers_to(catalog.size());
  for (const ModuleReadings& module : readings.modules) {
    for (const auto& [transfer, count] : module.transfers.rows()) {
      if (transfer.to_module != kNoModule) transfers_to[transfer.to_module] += count;
    }
  }
  for (ModuleId id = 0; id < catalog.size(); id++) {
    const CatalogEntry& module = catalog[id];
    if (module.graph == nullptr) {
      const auto file = left_out.find(module.path);
      readings.gaps.add(
          file != left_out.end() && file->second.is_own_fault ? GapKind::own_fault : GapKind::uncounted_code,
          file != left_out.end()            ? file->second.reason
          : module.kind == CodeRecord::vdso ? "it is the kernel's"
          : module.kind == CodeRecord::file ? "it was not rewritten"
                                            : "it was generated at run time",
          std::max<u64>(transfers_to[id], 1), id);
    } else if (module.graph->sealed_code != 0) {
      readings.gaps.add(GapKind::missing_entries,
                        "the program may take a checksum of some of its code, which therefore has no trampolines", 1,
                        id);
    } else if (readings.modules[id].ran_beside_uncounted_code) {
      for (const u32 function : module.graph->unpatched) {
        profile.modules[id].functions.push_back(function_row(*module.graph, function));
        readings.gaps.add(GapKind::missing_entries, "it has no room for a trampoline", 1, id,
                          profile.modules[id].functions.back().address);
      }
    }
  }
}

// Makes the stacks' weights sum to the instruction total, which a thread that was cut off can miss by a little. Returns
// by how much they were off.
u64 balance_stacks(Profile& profile) {
  if (profile.threads.empty()) return 0;
  const u64 wanted = instruction_total(profile);
  u64 found = 0;
  for (const Thread& thread : profile.threads) found += instruction_total(thread);
  if (found == wanted) return 0;
  // The open frames are where it went wrong.
  const auto is_open = [](const Thread& thread) { return thread.open_node != kNoNode; };
  if (found < wanted) {
    const auto open = std::ranges::find_if(profile.threads, is_open);
    std::vector<StackNode>& stacks = (open != profile.threads.end() ? *open : profile.threads.front()).stacks;
    (open != profile.threads.end() ? stacks[open->open_node] : stacks.emplace_back()).self += wanted - found;
    return wanted - found;
  }
  u64 excess = found - wanted;
  const auto take = [&](StackNode& node) {
    const u64 taken = std::min(excess, node.self);
    node.self -= taken;
    excess -= taken;
  };
  for (Thread& thread : profile.threads) {
    if (is_open(thread)) take(thread.stacks[thread.open_node]);
  }
  for (Thread& thread : profile.threads) {
    for (size_t i = thread.stacks.size(); excess > 0 && i-- > 0;) take(thread.stacks[i]);
  }
  return found - wanted;
}

// What ran after a return from the outermost frame that was on record.
u64 instructions_without_frame(const std::vector<Thread>& threads) {
  u64 instructions = 0;
  for (const Thread& thread : threads) {
    for (const StackNode& node : thread.stacks) instructions += node.frame == kLostFrames ? node.self : 0;
  }
  return instructions;
}

std::vector<Frame> frames_that_may_not_have_run(const std::vector<Thread>& threads) {
  std::vector<Frame> frames;
  for (const Thread& thread : threads) {
    for (const StackNode& node : thread.stacks) {
      if (node.self == 0 || node.calls == 0 || &node - thread.stacks.data() == thread.open_node)
        frames.push_back(node.frame);
    }
    for (const FoldedTotal& total : thread.folded) {
      if (total.caller.module == kNoModule) frames.push_back(total.callee);
    }
  }
  return frames;
}

}  // namespace

BuiltProfile build_profile(const Catalog& catalog, Readings readings, std::vector<Thread> threads,
                           const LeftOutFiles& left_out) {
  BuiltProfile built{{.threads = std::move(threads)}};
  Profile& profile = built.profile;
  readings.modules.resize(catalog.size());
  for (ModuleId id = 0; id < catalog.size(); id++) profile.modules.push_back(catalog.module_row(id));
  std::vector<Solution> solutions = solve_modules(catalog, readings, profile);
  check_solutions(solutions, readings.gaps);
  for (ModuleId id = 0; id < catalog.size(); id++)
    built.frequencies.push_back({catalog[id].key, std::move(solutions[id].frequencies)});
  for (ModuleId id = 0; id < catalog.size(); id++) {
    ModuleReadings& module = readings.modules[id];
    profile.modules[id].series = std::move(module.series);
    std::ranges::move(module.sampled_functions, std::back_inserter(profile.modules[id].functions));
  }
  add_module_gaps(catalog, readings, left_out, profile);

  list_functions_of(frames_that_may_not_have_run(profile.threads), catalog, profile);
  const bool has_said_so = readings.gaps.count(GapKind::stacks_lost) != 0;
  const u64 frameless = has_said_so ? 0 : instructions_without_frame(profile.threads);
  const u64 misplaced = frameless + balance_stacks(profile);
  if (readings.gaps.count(GapKind::cut_off) == 0 && readings.gaps.count(GapKind::unexplained) == 0) {
    readings.gaps.add(GapKind::stacks_lost, "instructions ran where no stack was kept", misplaced);
  }
  profile.gaps = readings.gaps.list();
  return built;
}

void list_functions_of(std::vector<Frame> frames, const Catalog& catalog, Profile& profile) {
  std::ranges::sort(frames);
  frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
  for (const Frame frame : frames) {
    if (frame.module == kNoModule || catalog[frame.module].graph == nullptr) continue;
    const abi::Graph& graph = *catalog[frame.module].graph;
    const u32 function =
        graph.functions.count_up_to(&abi::Function::address, static_cast<u32>(frame.address - graph.link_base)) - 1;
    profile.modules[frame.module].functions.push_back(function_row(graph, function));
  }
}

}  // namespace tally::solve
