#include "binary/symbols/search.h"

#include <filesystem>

#include "base/support/error.h"

namespace tally::symbols {

namespace fs = std::filesystem;

void check_search_options(const SearchOptions& search) {
  std::error_code error;
  for (const std::string& folder : search.folders) {
    if (!fs::is_directory(folder, error)) fail("--search-dir takes a folder, and {} is none", folder);
  }
  for (const std::string& map : search.source_maps) {
    if (map.find('=') == std::string::npos || map.starts_with('=')) {
      fail("--source-map takes OLD=NEW, such as /build/src=/home/me/src, not '{}'", map);
    }
  }
}

// Whole parts must match, so that /src does not fit /srcs. "." fits every relative path.
std::string apply_source_maps(const std::string& path, const SearchOptions& search) {
  for (const std::string& map : search.source_maps) {
    const size_t equals = map.find('=');
    const fs::path old_folder = fs::path(map.substr(0, equals)).lexically_normal();
    const fs::path rest = fs::path(path).lexically_normal().lexically_relative(old_folder);
    if (!rest.empty() && (*rest.begin() != ".." || old_folder == ".")) return map.substr(equals + 1) / rest;
  }
  return path;
}

std::string resolve_links(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return fs::path(path).lexically_normal();
  if (path.starts_with('/')) return real;
  const fs::path relative = real.lexically_relative(fs::current_path(error));
  return relative.empty() || *relative.begin() == ".." ? real : relative;
}

}  // namespace tally::symbols
