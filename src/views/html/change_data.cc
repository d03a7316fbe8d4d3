#include "views/html/change_data.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/support/file.h"
#include "profile/model/module_order.h"
#include "profile/names/names.h"

namespace tally::html {
namespace {

// What may tell apart the functions that share a name.
enum Trait : u8 { kSymbol = 1, kModule = 2, kSourceFile = 4 };

// The tries, from the strictest. The source file is in each, so that a function is never paired with its namesake.
constexpr u8 kTries[] = {kSourceFile | kSymbol | kModule, kSourceFile | kSymbol, kSourceFile | kModule, kSourceFile};

std::string_view source_file_of(const Twins::Side& side, Frame frame) {
  const std::vector<symbols::SourceFrame> chain = side.binaries.debug_info(frame.module).frames_at(frame.address);
  return chain.empty() ? std::string_view() : base_name(chain.back().function->file);
}

// Two builds may lie in different folders, so only the names of files count.
std::string traits_of(const Twins::Side& side, u32 index, u8 traits) {
  const Profile& profile = side.functions.profile();
  const Frame frame = side.functions.frames()[index];
  const Module& module = profile.modules[frame.module];
  // An address is a name only within one file.
  std::string key = frame_symbol(profile, frame).empty() ? identity_of(module) : "";
  if ((traits & kSymbol) != 0) key.append(frame_symbol(profile, frame)).push_back('\0');
  if ((traits & kModule) != 0) key.append(module.is_program ? "" : base_name(module.path)).push_back('\0');
  if ((traits & kSourceFile) != 0) key.append(source_file_of(side, frame));
  return key;
}

}  // namespace

Twins::Twins(Side before, Side after) {
  const std::array sides{before, after};
  for (size_t side = 0; side < 2; side++) {
    const FunctionList& functions = sides[side].functions;
    for (u32 index = 0; index < functions.frames().size(); index++) {
      const Frame frame = functions.frames()[index];
      by_name_[pairing_name(functions.profile(), frame)][side].push_back(index);
      module_paths_[side].push_back(functions.profile().modules[frame.module].path);
    }
  }

  // Pairs the functions that have equal traits, and returns the others. If each side has several that are alike, they
  // are taken to be in the same order, as a linker leaves them.
  const auto pair_by = [&](const Group& group, u8 traits) {
    std::map<std::string, Group> alike;
    for (size_t side = 0; side < 2; side++) {
      for (const u32 index : group[side]) alike[traits_of(sides[side], index, traits)][side].push_back(index);
    }
    Group rest;
    for (auto& [key, members] : alike) {
      const bool fits = members[0].size() == members[1].size();
      for (size_t side = 0; side < 2; side++) {
        std::ranges::sort(members[side], {}, [&](u32 index) { return sides[side].functions.frames()[index]; });
        if (!fits) rest[side].insert(rest[side].end(), members[side].begin(), members[side].end());
      }
      for (size_t i = 0; fits && i < members[0].size(); i++) pairs_.push_back({members[0][i], members[1][i]});
    }
    return rest;
  };
  for (const auto& [name, group] : by_name_) {
    // A name that is unique may have moved to any file.
    Group rest = group[0].size() == 1 && group[1].size() == 1 ? pair_by(group, 0) : group;
    for (const u8 traits : kTries) {
      if (!rest[0].empty() && !rest[1].empty()) rest = pair_by(rest, traits);
    }
  }
  std::ranges::sort(pairs_);
}

void Twins::add_renames(const diff::Comparison& comparison) {
  for (const diff::FunctionChange& change : comparison.functions) {
    const auto before = by_name_.find(change.old_name);
    const auto after = by_name_.find(change.name);
    if (before == by_name_.end() || after == by_name_.end()) continue;
    if (!before->second[0].empty() && !after->second[1].empty())
      pairs_.push_back({before->second[0][0], after->second[1][0]});
  }
}

Json Twins::changes(diff::Comparison comparison, size_t limit) const {
  const size_t count = comparison.functions.size();
  comparison.functions.resize(std::min(count, limit));
  Json rows = array_of(comparison.functions, [&](const diff::FunctionChange& change) {
    const auto found = by_name_.find(change.name);
    Group group = found == by_name_.end() ? Group() : found->second;
    const size_t side = group[1].empty() ? 0 : 1;
    if (change.name.starts_with("0x")) {
      std::erase_if(group[side], [&](u32 index) { return module_paths_[side][index] != change.module; });
    }
    std::string remark = change.remark;
    if (!change.old_name.empty()) remark += (remark.empty() ? "was " : "; was ") + brief_name(change.old_name);
    return Json::array(
        {brief_name(change.name), change.module, change.before, change.after, side, group[side], remark});
  });
  return Json::object({{"measures", array_of(comparison.measures, [](const Metric& metric) { return metric.name; })},
                       {"hasTakenBranches", comparison.has_taken_branches},
                       {"before", comparison.before.total},
                       {"after", comparison.after.total},
                       {"notes", comparison.notes},
                       {"leftOut", count - comparison.functions.size()},
                       {"rows", std::move(rows)}});
}

}  // namespace tally::html
