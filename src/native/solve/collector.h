// Sums what processes left in a region, and turns the sum into a profile.
#pragma once

#include <functional>
#include <map>

#include "native/solve/readings.h"
#include "native/solve/region_view.h"

namespace tally::solve {

// Gives a counted instance's graph, or null.
using GraphSource = std::function<std::shared_ptr<const abi::Graph>(const abi::Instance&)>;

// A process's instances, as modules of the collector.
class ProcessModules {
 public:
  struct Entry {
    abi::Instance instance;
    ModuleId module = kNoModule;
    const abi::Graph* graph = nullptr;
  };

  void add(const Entry& entry);
  const Entry& instance(u32 index) const { return entries_[index < entries_.size() ? index : 0]; }
  size_t size() const { return entries_.size(); }
  // One entry for each area that has a graph, by offset.
  const std::vector<Entry>& areas() const { return areas_; }
  const Entry* area_holding(u32 offset) const;
  // The folded frame for what names no function.
  Frame frame(u32 id) const;

 private:
  std::vector<Entry> entries_;
  std::vector<Entry> areas_;
};

struct ModuleHeat {
  abi::ModuleKey key{};
  std::vector<abi::BlockHeat> blocks;
};

class Collector {
 public:
  Collector(GraphSource graphs, u64 max_nodes) : graphs_(std::move(graphs)), max_nodes_(max_nodes) {}

  // `is_running` if the process may be changing its counters meanwhile.
  void add_process(const RegionView& region, u32 ledger, bool is_running);
  // Adds the ledger's instances that `modules` lacks.
  void identify(const abi::Ledger& ledger, ProcessModules& modules);
  // A file that was loaded as it is, and why.
  void add_left_out(const std::string& path, const std::string& reason);
  // A copy of such a file, which its process knows by another path.
  void add_alias(const std::string& copy, const std::string& path) { aliases_[copy] = path; }
  void add_gap(GapKind kind, std::string detail, u64 count, ModuleId module = kNoModule, u64 address = 0);

  // The result is not yet normalized; its module ids are those of identify(). `frames` are others that it will name.
  Profile finish(std::span<const Frame> frames = {}, std::vector<ModuleHeat>* heat = nullptr) &&;

 private:
  ModuleId module_for(const abi::Instance& instance, std::string_view path);
  void read_counters(const ArenaView& arena, const ProcessModules& modules);
  void read_sites(const ArenaView& arena, const ProcessModules& modules);
  void add_slot(const ProcessModules& modules, const ProcessModules::Entry& from, abi::SiteOrigin origin,
                const abi::Slot& slot);
  void add_interruption(const ProcessModules& modules, const abi::Slot& slot);
  void note_uncounted(const ProcessModules::Entry& target, u64 address, u64 count);
  void add_completeness(const ArenaView& arena, bool is_running);
  void add_module_gaps(Profile& profile);

  GraphSource graphs_;
  u64 max_nodes_;
  std::vector<ModuleReadings> modules_;  // by ModuleId
  std::map<std::string, std::string> left_out_;
  std::map<std::string, std::string, std::less<>> aliases_;
  std::map<Gap, u64> gaps_;  // their counts are apart
  std::vector<Thread> threads_;
  std::vector<std::vector<std::string>> commands_;
  bool met_uncounted_code_ = false;  // in the current process
};

}  // namespace tally::solve
