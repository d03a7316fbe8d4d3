#include "native/solve/catalog.h"

#include <algorithm>

namespace tally::solve {

using abi::CodeRecord;
using Entry = ProcessModules::Entry;

void ProcessModules::add(const Entry& entry) {
  entries_.push_back(entry);
  if (entry.graph == nullptr || area_holding(entry.record.area) != nullptr) return;
  const auto area_of = [](const Entry& other) { return other.record.area; };
  areas_.insert(std::ranges::upper_bound(areas_, entry.record.area, {}, area_of), entry);
}

const Entry* ProcessModules::area_holding(u32 offset) const {
  const auto after = std::ranges::upper_bound(areas_, offset, {}, [](const Entry& entry) { return entry.record.area; });
  return after != areas_.begin() && offset - after[-1].record.area < after[-1].record.area_size ? &after[-1] : nullptr;
}

Frame ProcessModules::frame(u32 id) const {
  const Entry* entry = area_holding(id);
  if (entry == nullptr || id - entry->record.area >= entry->graph->functions.size) return kLostFrames;
  return {entry->module, entry->graph->link_base + entry->graph->functions[id - entry->record.area].address};
}

ModuleId Catalog::uncounted(CodeRecord::Kind kind, std::string_view path) {
  if (kind == CodeRecord::vdso) path = "[vdso]";
  if (kind == CodeRecord::generated) path = "[jit]";
  const auto known = std::ranges::find_if(
      entries_, [&](const CatalogEntry& entry) { return entry.kind == kind && entry.path == path; });
  if (known != entries_.end()) return static_cast<ModuleId>(known - entries_.begin());
  entries_.push_back({kind, std::string(path)});
  return static_cast<ModuleId>(entries_.size() - 1);
}

ModuleId Catalog::counted(const Code& code, const GraphSource& graphs) {
  const auto known = std::ranges::find_if(
      entries_, [&](const CatalogEntry& entry) { return entry.graph != nullptr && entry.key == code.record.key; });
  if (known != entries_.end()) {
    if (!code.path.empty() && code.path != known->path && std::ranges::count(known->other_paths, code.path) == 0)
      known->other_paths.push_back(code.path);
    return static_cast<ModuleId>(known - entries_.begin());
  }
  const std::shared_ptr<const abi::Graph> graph = graphs(code.record);
  if (graph == nullptr) return kNoModule;
  entries_.push_back({CodeRecord::counted,
                      graph->path != 0 ? &graph->text[graph->path] : code.path,
                      {},
                      graph,
                      code.record.key,
                      code.record.flags});
  return static_cast<ModuleId>(entries_.size() - 1);
}

ProcessModules Catalog::identify(std::span<const Code> code, const GraphSource& graphs) {
  ProcessModules modules;
  for (const Code& row : code) {
    const CodeRecord::Kind kind = row.record.kind;
    const ModuleId id = kind == CodeRecord::counted                                   ? counted(row, graphs)
                        : kind > CodeRecord::counted && kind <= CodeRecord::generated ? uncounted(kind, row.path)
                                                                                      : kNoModule;
    modules.add({row.record, id, id != kNoModule ? entries_[id].graph.get() : nullptr});
  }
  return modules;
}

Module Catalog::module_row(ModuleId id) const {
  const CatalogEntry& entry = entries_[id];
  Module module{.path = entry.path, .architecture = Architecture::x86_64, .other_paths = entry.other_paths};
  if (entry.graph == nullptr) return module;
  module.build_id = &entry.graph->text[entry.graph->build_id];
  module.content_hash = &entry.graph->text[entry.graph->content_hash];
  module.code_hash = &entry.graph->text[entry.graph->code_hash];
  module.is_program = (~entry.flags & (abi::kIsProgram | abi::kStandsAlone)) == 0;
  return module;
}

}  // namespace tally::solve
