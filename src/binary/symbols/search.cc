#include "binary/symbols/search.h"

#include <filesystem>

#include "base/support/error.h"

namespace tally::symbols {
namespace {

namespace fs = std::filesystem;

// Whole parts must match, so that /src does not fit /srcs. "." fits every relative path.
fs::path remapped(const fs::path& path, const std::vector<std::string>& maps) {
  for (const std::string& map : maps) {
    const size_t equals = map.find('=');
    const fs::path old_folder = fs::path(map.substr(0, equals)).lexically_normal();
    const fs::path rest = path.lexically_normal().lexically_relative(old_folder);
    if (!rest.empty() && (*rest.begin() != ".." || old_folder == ".")) return map.substr(equals + 1) / rest;
  }
  return path;
}

}  // namespace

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

std::string map_source_path(const std::string& path, const SearchOptions& search) {
  const fs::path mapped = remapped(path, search.source_maps);
  // Compilers write paths such as /bin/../lib/gcc/../../include, where only the file system knows what `..` means.
  if (mapped.is_absolute() && mapped.native().find("/../") != std::string::npos) {
    std::error_code error;
    const fs::path real = fs::canonical(mapped, error);
    if (!error) return real;
  }
  return mapped.lexically_normal();
}

}  // namespace tally::symbols
