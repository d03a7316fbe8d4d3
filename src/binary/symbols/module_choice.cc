#include "binary/symbols/module_choice.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/file.h"
#include "base/support/text.h"

namespace tally::symbols {

namespace {

// How people name a file of code: by a path from here or through a link, or without ".so" and its version.
bool means(const std::string& name, const std::string& path) {
  const std::string_view file = base_name(path);
  const bool is_stem =
      file.starts_with(name + ".so") || (name.find(".so") != std::string::npos && file.starts_with(name + "."));
  return is_stem || real_path(name) == path;
}

}  // namespace

std::vector<bool> choose_modules(const Profile& profile, const std::string& pattern) {
  std::vector<bool> is_chosen(profile.modules.size(), true);
  if (pattern.empty()) return is_chosen;
  for (const auto matches : {path_matches, means}) {
    for (ModuleId id = 0; id < is_chosen.size(); id++) {
      const auto is_meant = [&](const std::string& path) { return matches(pattern, path); };
      is_chosen[id] =
          is_meant(profile.modules[id].path) || std::ranges::any_of(profile.modules[id].other_paths, is_meant);
    }
    if (std::ranges::count(is_chosen, true) > 0) return is_chosen;
  }
  fail("no module matches '{}'; `tally report --by module` lists them", pattern);
}

}  // namespace tally::symbols
