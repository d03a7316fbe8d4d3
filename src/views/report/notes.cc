#include "views/report/notes.h"

#include <fmt/core.h>

#include <map>

#include "base/support/text.h"
#include "profile/model/query.h"

namespace tally::report {

std::vector<std::string> gap_notes(const Profile& profile) {
  constexpr size_t kShownOfAKind = 3;
  std::map<std::tuple<GapKind, ModuleId, std::string_view>, std::vector<const Gap*>> groups;
  for (const Gap& gap : profile.gaps) {
    // Any generated code might enter the short functions of every library, so they share their notes.
    groups[{gap.kind, gap.kind == GapKind::missing_entries ? kNoModule : gap.module, gap.detail}].push_back(&gap);
  }
  std::vector<std::string> notes;
  for (const auto& [key, gaps] : groups) {
    for (size_t i = 0; i < gaps.size() && i < kShownOfAKind; i++) notes.push_back(describe(profile, *gaps[i]));
    if (gaps.size() > kShownOfAKind) {
      notes.back() +=
          fmt::format("; likewise at {} more, which `tally dump` lists", with_separators(gaps.size() - kShownOfAKind));
    }
  }
  return notes;
}

}  // namespace tally::report
