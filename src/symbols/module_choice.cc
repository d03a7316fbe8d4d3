#include "symbols/module_choice.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tally::symbols {

std::vector<bool> choose_modules(const Profile& profile, const std::string& pattern) {
  std::vector<bool> is_chosen;
  is_chosen.reserve(profile.modules.size());
  for (const Module& module : profile.modules)
    is_chosen.push_back(pattern.empty() || path_matches(pattern, module.path));
  if (!pattern.empty() && std::ranges::count(is_chosen, true) == 0) {
    fail("no module matches '{}'; `tally report --by module` lists them", pattern);
  }
  return is_chosen;
}

}  // namespace tally::symbols
