#include "binary/symbols/line_totals.h"

#include <map>

#include "base/support/saturate.h"

namespace tally::symbols {

std::vector<LineTotal> line_totals(const Profile& profile, Binaries& binaries,
                                   const std::function<bool(ModuleId)>& is_wanted) {
  std::map<std::string_view, std::map<u32, u64>> files;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    if (module.blocks.empty() || !is_wanted(id)) continue;
    const DebugInfo& debug_info = binaries.debug_info(id);
    for (const Block& block : module.blocks) {
      u64 address = block.address;
      for (const u8 length : module.lengths_of(block)) {
        const SourceLine at = debug_info.line_at(address);
        add_to(files[at.file][at.line], block.count);
        address += length;
      }
    }
  }
  std::vector<LineTotal> totals;
  for (const auto& [file, lines] : files) {
    for (const auto& [line, instructions] : lines) totals.push_back({std::string(file), line, instructions});
  }
  return totals;
}

}  // namespace tally::symbols
