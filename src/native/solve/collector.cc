#include "native/solve/collector.h"

#include <utility>

#include "base/support/parallel.h"
#include "base/support/saturate.h"
#include "native/abi/position.h"
#include "native/solve/solver.h"
#include "native/solve/stacks.h"

namespace tally::solve {
namespace {

using abi::Arrival;
using abi::Instance;
using abi::SiteKind;
using Entry = ProcessModules::Entry;

constexpr u32 kInterruptions = TALLY_ARENA + offsetof(abi::Arena, interruptions);

// Calls `visit` with every slot of a site that has a count, in every generation of its table.
template <typename Visit>
void for_each_slot(const ArenaView& arena, u32 offset, const Visit& visit) {
  const auto site = arena.read<abi::Site>(offset);
  if (site.count != 0) visit(abi::Slot{site.key, site.destination, site.count, 0, site.target});
  // Each table lies after the one before it, which also ends the walk in a damaged file.
  for (u32 first = site.table & -u32{TALLY_SLOT_SIZE}, bound = TALLY_WINDOW;
       first != 0 && first < bound && arena.is_mapped(first);) {
    const auto header = arena.read<abi::TableHeader>(first - TALLY_SLOT_SIZE);
    for (u64 i = 0; i < header.slots; i++) {
      const auto slot = arena.read<abi::Slot>(first + i * TALLY_SLOT_SIZE);
      if (slot.count != 0) visit(slot);
    }
    bound = std::exchange(first, header.previous);
  }
}

bool is_in_copy(const abi::Graph& graph, u64 offset) { return offset >= graph.spans[0].copy && offset <= ~u32{0}; }

std::vector<std::string> command_of(const abi::Ledger& ledger) {
  std::vector<std::string> words;
  for (u64 index = ledger.command;
       index < std::min<u64>(u64{ledger.command} + ledger.command_size, abi::Ledger::kTextSize);) {
    words.emplace_back(text_at(ledger, static_cast<u32>(index)));
    index += words.back().size() + 1;
  }
  return words;
}

Module module_row(const ModuleReadings& readings) {
  Module module{.path = readings.path, .architecture = Architecture::x86_64};
  if (readings.graph == nullptr) return module;
  module.build_id = &readings.graph->text[readings.graph->build_id];
  module.content_hash = &readings.graph->text[readings.graph->content_hash];
  module.is_program = (~readings.flags & (abi::kIsProgram | abi::kStandsAlone)) == 0;
  return module;
}

}  // namespace

void ProcessModules::add(const Entry& entry) {
  entries_.push_back(entry);
  if (entry.graph == nullptr || area_holding(entry.instance.area) != nullptr) return;
  const auto area_of = [](const Entry& other) { return other.instance.area; };
  areas_.insert(std::ranges::upper_bound(areas_, entry.instance.area, {}, area_of), entry);
}

const Entry* ProcessModules::area_holding(u32 offset) const {
  const auto after =
      std::ranges::upper_bound(areas_, offset, {}, [](const Entry& entry) { return entry.instance.area; });
  return after != areas_.begin() && offset - after[-1].instance.area < after[-1].instance.area_size ? &after[-1]
                                                                                                    : nullptr;
}

Frame ProcessModules::frame(u32 id) const {
  const Entry* entry = area_holding(id);
  if (entry == nullptr || id - entry->instance.area >= entry->graph->functions.size) return {};
  return {entry->module, entry->graph->link_base + entry->graph->functions[id - entry->instance.area].address};
}

ModuleId Collector::module_for(const Instance& instance, std::string_view path) {
  const bool is_counted = instance.kind == Instance::counted;
  if (const auto alias = aliases_.find(path); alias != aliases_.end()) path = alias->second;
  if (instance.kind == Instance::vdso) path = "[vdso]";
  if (instance.kind == Instance::generated) path = "[jit]";
  const auto known = std::ranges::find_if(modules_, [&](const ModuleReadings& module) {
    return module.kind == instance.kind && (is_counted ? module.key == instance.key : module.path == path);
  });
  if (known != modules_.end()) return static_cast<ModuleId>(known - modules_.begin());
  ModuleReadings module{std::string(path), is_counted ? graphs_(instance) : nullptr, instance.kind, instance.key,
                        instance.flags};
  if (is_counted && module.graph == nullptr) return kNoModule;
  if (is_counted && module.graph->path != 0) module.path = &module.graph->text[module.graph->path];
  modules_.push_back(std::move(module));
  return static_cast<ModuleId>(modules_.size() - 1);
}

void Collector::identify(const abi::Ledger& ledger, ProcessModules& modules) {
  const u32 count =
      std::clamp<u32>(__atomic_load_n(&ledger.instance_count, __ATOMIC_ACQUIRE), 1, abi::Ledger::kMaxInstances);
  while (modules.size() < count) {
    const Instance instance = ledger.instances[modules.size()];
    const bool is_known =
        modules.size() > 0 && instance.kind != Instance::unknown && instance.kind <= Instance::generated;
    const ModuleId module = is_known ? module_for(instance, text_at(ledger, instance.path)) : kNoModule;
    modules.add({instance, module, module != kNoModule ? modules_[module].graph.get() : nullptr});
  }
}

void Collector::add_left_out(const std::string& path, const std::string& reason) {
  module_for({.kind = Instance::file}, path);
  left_out_[path] = reason;
}

void Collector::add_gap(GapKind kind, std::string detail, u64 count, ModuleId module, u64 address) {
  if (count == 0) return;
  u64& sum = gaps_[{kind, module, address, std::move(detail), 0}];
  sum = saturating_sum(sum, count);
}

void Collector::read_counters(const ArenaView& arena, const ProcessModules& modules) {
  for (const Entry& entry : modules.areas()) {
    Sums<u32>& sums = modules_[entry.module].counters;
    const u32 area = align_down(entry.instance.area, sizeof(u64));
    arena.for_each_filled(area, u64{entry.graph->counters} * sizeof(u64), [&](u64 offset, Bytes bytes) {
      const std::span counters(reinterpret_cast<const i64*>(bytes.data()), bytes.size() / sizeof(u64));
      for (size_t i = 0; i < counters.size(); i++) {
        if (const i64 count = counters[i]) sums.add(static_cast<u32>((offset - area) / sizeof(u64) + i), count);
      }
    });
    sums.settle();
  }
}

void Collector::note_uncounted(const Entry& target, u64 address, u64 count) {
  if (target.module == kNoModule) return;
  if (target.graph == nullptr) {
    met_uncounted_code_ |= target.instance.kind != Instance::vdso;
    return;
  }
  // A trampoline counts the arrival.
  const abi::Position position = abi::find_original(*target.graph, static_cast<u32>(address - target.instance.base));
  if (position && position.done == 0 && target.graph->blocks[position.block].has(abi::kCountsDoor)) return;
  met_uncounted_code_ = true;
  add_gap(GapKind::uncounted_code, "it was not found as code, and ran as it is", count, target.module,
          address - target.instance.base + target.graph->link_base);
}

void Collector::add_slot(const ProcessModules& modules, const Entry& from, abi::SiteOrigin origin,
                         const abi::Slot& slot) {
  if (origin.kind == SiteKind::to_original || origin.kind == SiteKind::to_copy) return;
  const Entry& target = modules.instance(slot.target.instance);
  const u64 key = slot.key & ~abi::kStaleKey;
  const auto count = static_cast<i64>(slot.count);
  Transfer transfer{origin.block, target.module, key - target.instance.base, origin.kind};
  if (target.instance.kind == Instance::generated) transfer.to = 0;
  if (target.graph != nullptr) {
    if (is_in_copy(*target.graph, transfer.to))
      transfer.to = abi::original_of(*target.graph, static_cast<u32>(transfer.to));
    transfer.to += target.graph->link_base;
    if (slot.target.arrival == Arrival::entry)
      modules_[target.module].arrivals.add(static_cast<u32>(key - target.instance.base), count);
  }
  if (slot.target.arrival == Arrival::foreign) note_uncounted(target, key, slot.count);
  if (target.module == kNoModule && key >= 4096)
    add_gap(GapKind::uncounted_code, "control went to memory that nothing describes", 1,
            module_for({.kind = Instance::generated}, ""));
  // An ordinary return is no edge, and the module's first site has no block.
  if (origin.kind != SiteKind::ret || (slot.target.arrival == Arrival::entry &&
                                       from.graph->blocks[origin.block].exit == abi::Exit::ret && origin.block != 0)) {
    modules_[from.module].transfers.add(transfer, count);
  }
}

void Collector::add_interruption(const ProcessModules& modules, const abi::Slot& slot) {
  const Entry& place = modules.instance(slot.target.instance);
  const u64 offset = slot.destination - place.instance.base;
  const auto arrivals = static_cast<i64>(-slot.count);
  if ((slot.destination & abi::kFaultOnEntry) != 0 && place.graph != nullptr) {
    return modules_[place.module].faults_on_entry.add(static_cast<u32>(offset), static_cast<i64>(slot.count));
  }
  if (slot.target.arrival == Arrival::foreign) return note_uncounted(place, slot.destination, arrivals);
  if (place.graph != nullptr) modules_[place.module].arrivals.add(static_cast<u32>(offset), arrivals);
}

void Collector::read_sites(const ArenaView& arena, const ProcessModules& modules) {
  for (u32 used = arena.header().last_site, bound = TALLY_WINDOW; used != 0 && used < bound && arena.is_mapped(used);) {
    const auto record = arena.read<abi::UsedSite>(used);
    bound = std::exchange(used, record.previous);
    if (record.site == kInterruptions) {
      for_each_slot(arena, record.site, [&](const abi::Slot& slot) { add_interruption(modules, slot); });
      continue;
    }
    const Entry* from = modules.area_holding(record.site);
    const u32 index =
        from != nullptr ? (record.site - from->instance.area - from->instance.sites) / TALLY_SLOT_SIZE : 0;
    if (from == nullptr || index >= from->graph->sites.size || !arena.is_mapped(record.site)) continue;
    for_each_slot(arena, record.site,
                  [&](const abi::Slot& slot) { add_slot(modules, *from, from->graph->sites[index], slot); });
  }
}

void Collector::add_completeness(const ArenaView& arena, bool is_running) {
  const abi::Arena& header = arena.header();
  if (header.is_idle == 0 && is_running) {
    add_gap(GapKind::unexplained, "a thread was running while its counters were read, so they may not agree", 1);
  } else if (header.is_idle == 0) {
    add_gap(GapKind::cut_off, "", 1);
  }
  add_gap(GapKind::stacks_folded, "a thread's tree passed its limit of nodes (--max-nodes)", header.folds);
  add_gap(GapKind::stacks_folded, "a thread's stacks were summed with an earlier thread's (--max-nodes)",
          header.summed_threads);
  add_gap(GapKind::stacks_folded, "a stack moved, or was dropped (--max-contexts), so its outer frames are missing",
          header.lost_stacks);
}

void Collector::add_process(const RegionView& region, u32 granule, bool is_running) {
  const abi::Ledger& ledger = region.ledger(granule);
  ProcessModules modules;
  identify(ledger, modules);
  met_uncounted_code_ = false;
  for (const u32 arena_granule : region.arenas(ledger)) {
    const ArenaView arena(region, arena_granule);
    read_counters(arena, modules);
    read_sites(arena, modules);
    read_stacks(arena, modules, ledger.pid, threads_);
    add_completeness(arena, is_running);
  }
  for (const Entry& entry : modules.areas()) {
    ModuleReadings& module = modules_[entry.module];
    module.ran_beside_uncounted_code |= met_uncounted_code_;
  }
  for (ModuleReadings& module : modules_) {
    module.transfers.settle();
    module.arrivals.settle();
    module.faults_on_entry.settle();
  }
  if (ledger.command_size != 0) commands_.push_back(command_of(ledger));
  add_gap(GapKind::unexplained, "a process ran out of room for its counters, and some counts are lost",
          ledger.has_losses);
  add_gap(GapKind::stacks_folded, "the threads' trees together passed the limit of nodes (--max-nodes)",
          bound_stacks(threads_, max_nodes_));
}

void Collector::add_module_gaps(Profile& profile) {
  std::vector<u64> transfers_to(modules_.size());
  for (const ModuleReadings& module : modules_) {
    for (const auto& [transfer, count] : module.transfers.rows()) {
      if (transfer.to_module != kNoModule) transfers_to[transfer.to_module] += count;
    }
  }
  for (ModuleId id = 0; id < modules_.size(); id++) {
    const ModuleReadings& module = modules_[id];
    if (module.graph == nullptr) {
      const auto reason = left_out_.find(module.path);
      add_gap(GapKind::uncounted_code,
              reason != left_out_.end()       ? reason->second
              : module.kind == Instance::vdso ? "it is the kernel's"
              : module.kind == Instance::file ? "it was not rewritten"
                                              : "it was generated at run time",
              std::max<u64>(transfers_to[id], 1), id);
    } else if (module.ran_beside_uncounted_code) {
      for (const u32 function : module.graph->unpatched) {
        profile.modules[id].functions.push_back(function_row(*module.graph, function));
        add_gap(GapKind::missing_entries, "it has no room for a trampoline", 1, id,
                profile.modules[id].functions.back().address);
      }
    }
  }
}

Profile Collector::finish(std::span<const Frame> frames, std::vector<ModuleHeat>* heat) && {
  Profile profile{.commands = std::move(commands_)};
  std::vector<Solution> solutions(modules_.size());
  size_t rows = 0;
  for (const ModuleReadings& module : modules_) {
    profile.modules.push_back(module_row(module));
    rows += module.counters.rows().size();
  }
  const auto solve = [&](size_t id) {
    if (modules_[id].graph != nullptr)
      solutions[id] = solve_module(modules_[id], static_cast<ModuleId>(id), profile.modules[id]);
  };
  // Starting threads takes longer than solving a short run.
  constexpr size_t kRowsWorthThreads = 20'000;
  if (rows >= kRowsWorthThreads) {
    parallel_for(modules_.size(), solve);
  } else {
    for (size_t id = 0; id < modules_.size(); id++) solve(id);
  }

  const auto is_spoiled = [&] {
    return std::ranges::any_of(gaps_, [](const auto& gap) {
      return gap.first.kind == GapKind::cut_off || gap.first.kind == GapKind::unexplained;
    });
  };
  for (Solution& solution : solutions)
    add_gap(GapKind::cut_off, "a signal handler did not return to it", solution.half_made_counts);
  const bool is_explained = is_spoiled();
  for (ModuleId id = 0; id < modules_.size(); id++) {
    if (!is_explained)
      add_gap(GapKind::unexplained, "its counters contradict each other", solutions[id].contradictions, id);
    if (heat != nullptr) heat->push_back({modules_[id].key, std::move(solutions[id].heat)});
  }
  add_module_gaps(profile);

  profile.threads = std::move(threads_);
  list_framed_functions(profile, frames, modules_);
  if (const u64 misplaced = balance_stacks(profile); !is_spoiled()) {
    add_gap(GapKind::stacks_folded, "an instruction ran where no stack was kept", misplaced);
  }
  for (const auto& [gap, count] : gaps_) {
    profile.gaps.push_back(gap);
    profile.gaps.back().count = count;
  }
  return profile;
}

}  // namespace tally::solve
