#include "binary/symbols/debug_info.h"

#include "binary/symbols/file_index.h"
#include "profile/names/demangle.h"

namespace tally::symbols {

std::string module_key(const Module& module) {
  if (!module.content_hash.empty()) return module.content_hash;
  return module.build_id.empty() ? module.path : module.build_id;
}

std::string source_function_name(const SourceFunction& function) {
  const bool is_mangled = function.linkage_name != function.name;
  return is_mangled || function.scoped_name.empty() ? demangle(function.linkage_name)
                                                    : std::string(function.scoped_name);
}

SourceFile& DebugInfo::add_source(const std::string& stated_path) const {
  const auto [entry, is_new] = paths_.try_emplace(stated_path);
  if (is_new) {
    const std::string mapped = apply_source_maps(stated_path, build_.search);
    // An archive remembers where the links led on the machine that made it.
    const Location* archived = FileIndex::of(build_.search).archived_source(build_.module, stated_path);
    entry->second = archived != nullptr && mapped == stated_path ? archived->path : resolve_links(mapped);
  }
  return sources_.emplace_back(SourceFile{&build_, entry->first, entry->second});
}

const SourceFile* DebugInfo::shared_source(const std::string& stated_path) const {
  const SourceFile*& source = shared_sources_[stated_path];
  if (source == nullptr) source = &add_source(stated_path);
  return source;
}

}  // namespace tally::symbols
