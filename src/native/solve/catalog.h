// Gives one module id to each piece of code that any process of a recording knows.
#pragma once

#include <functional>
#include <memory>

#include "native/solve/process_view.h"
#include "profile/model/profile.h"

namespace tally::solve {

struct CatalogEntry {
  abi::CodeRecord::Kind kind = abi::CodeRecord::unknown;
  std::string path;
  std::vector<std::string> other_paths;     // of files with the same content
  std::shared_ptr<const abi::Graph> graph;  // null for code that was not counted
  abi::ModuleKey key{};
  u32 flags = 0;
};

// One process's code, as modules of the catalog.
class ProcessModules {
 public:
  struct Entry {
    abi::CodeRecord record;
    ModuleId module = kNoModule;
    const abi::Graph* graph = nullptr;
  };

  void add(const Entry& entry);
  // By its index in the process's list.
  const Entry& code(u32 index) const { return index < entries_.size() ? entries_[index] : unknown_; }
  // One entry for each area that has a graph, by offset.
  const std::vector<Entry>& areas() const { return areas_; }
  const Entry* area_holding(u32 offset) const;
  // kLostFrames for what names no function.
  Frame frame(u32 id) const;

 private:
  std::vector<Entry> entries_;
  std::vector<Entry> areas_;
  Entry unknown_;
};

// Gives the graph of a counted module, or null.
using GraphSource = std::function<std::shared_ptr<const abi::Graph>(const abi::CodeRecord&)>;

class Catalog {
 public:
  ProcessModules identify(std::span<const Code> code, const GraphSource& graphs);
  ModuleId uncounted(abi::CodeRecord::Kind kind, std::string_view path = "");

  size_t size() const { return entries_.size(); }
  const CatalogEntry& operator[](ModuleId id) const { return entries_[id]; }
  // With its identity and no counts.
  Module module_row(ModuleId id) const;

 private:
  ModuleId counted(const Code& code, const GraphSource& graphs);

  std::vector<CatalogEntry> entries_;
};

}  // namespace tally::solve
