// Debug info names the compiler of each unit, as in "GNU C17 12.2.0 -mtune=generic -O2". A project may give each file
// other flags, so the two sides are compared function by function. Without debug info, `.comment` names the compilers.
#include "views/diff/build_notes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "base/support/greatest_first.h"
#include "profile/names/names.h"

namespace tally::diff {
namespace {

using Words = std::set<std::string>;

constexpr size_t kMaxNotesOfAModule = 3;

struct ModuleBuild {
  std::map<std::string, std::string_view> producers;  // by function
  std::string comment;
  std::string command_line;  // with -frecord-gcc-switches
};

std::vector<llvm::StringRef> split(std::string_view text, char separator) {
  llvm::SmallVector<llvm::StringRef> parts;
  llvm::StringRef(text).split(parts, separator, -1, false);
  return {parts.begin(), parts.end()};
}

std::string strings_of(const elf::File& file, const char* name, std::string_view separator) {
  const elf::Section* section = file.find_section(name);
  if (section == nullptr) return "";
  Words strings;
  for (const llvm::StringRef text : split(to_text(file.content(*section)), '\0')) strings.insert(text.str());
  return fmt::format("{}", fmt::join(strings, separator));
}

std::map<std::string, ModuleBuild> builds_of(SideSource& side) {
  std::map<std::string, ModuleBuild> builds;
  for (const ModuleId id : side.own_modules()) {
    const Module& module = side.profile.modules[id];
    const symbols::Binary* binary = is_system_module(module) ? nullptr : side.binaries.find(id);
    if (binary == nullptr) continue;
    ModuleBuild& build = builds[role_of(module)];
    build.comment = strings_of(binary->elf(), ".comment", " and ");
    build.command_line = strings_of(binary->elf(), ".GCC.command.line", " ");
    for (const Function& function : module.functions) {
      const std::string_view producer = binary->debug_info().producer_at(function.address);
      if (producer.empty() || function.symbol.empty()) continue;
      std::string_view& kept = build.producers[comparable_name(function.symbol)];
      kept = std::max(kept, producer);
    }
  }
  return builds;
}

// These name files, or choose warnings and debug info. They differ between any two checkouts, or change no code.
bool is_incidental(llvm::StringRef flag) {
  constexpr std::string_view kStarts[] = {"-o",           "-c", "-I", "-i", "-L", "-M", "-W", "-g", "-frandom-seed",
                                          "-fdiagnostics"};
  return flag.contains("-prefix-map") || flag.contains("-compilation-dir") ||
         std::ranges::any_of(kStarts, [&](std::string_view start) { return flag.starts_with(start); });
}

Words flags_of(std::string_view producer) {
  const std::vector<llvm::StringRef> words = split(producer, ' ');
  Words flags;
  for (size_t i = 0; i < words.size(); i++) {
    if (!words[i].starts_with("-") || is_incidental(words[i])) continue;
    const bool has_value =
        i + 1 < words.size() && (words[i] == "-D" || words[i] == "-U" || words[i] == "--param" || words[i] == "-mllvm");
    flags.insert(has_value ? words[i].str() + ' ' + words[i + 1].str() : words[i].str());
    i += has_value ? 1 : 0;
  }
  return flags;
}

std::string_view compiler_of(std::string_view producer) {
  return producer.substr(0, std::min(producer.find(" -"), producer.find(" /")));
}

void describe_change(const std::string& role, std::string_view before, std::string_view after,
                     std::vector<std::string>& notes) {
  if (compiler_of(before) != compiler_of(after))
    notes.push_back(
        fmt::format("the compiler of {} changed from {} to {}", role, compiler_of(before), compiler_of(after)));
  const BothSides<Words> flags{flags_of(before), flags_of(after)};
  // By default clang records no flags at all.
  if (flags[kOld].empty() || flags[kNew].empty()) return;
  std::vector<std::string> parts;
  for (const size_t side : {kNew, kOld}) {
    std::vector<std::string> only;
    std::ranges::set_difference(flags[side], flags[1 - side], std::back_inserter(only));
    if (!only.empty()) parts.push_back(fmt::format("{} {}", side == kNew ? "added" : "removed", fmt::join(only, " ")));
  }
  if (!parts.empty())
    notes.push_back(fmt::format("the compiler flags of {} changed: {}", role, fmt::join(parts, "; ")));
}

// The change that concerns the most functions comes first.
std::vector<std::string> changes_of(const std::string& role, const ModuleBuild& before, const ModuleBuild& after) {
  std::map<std::pair<std::string_view, std::string_view>, size_t> counts;
  for (const auto& [name, producer] : before.producers) {
    if (const auto other = after.producers.find(name); other != after.producers.end())
      counts[{producer, other->second}]++;
  }
  std::vector<std::pair<std::pair<std::string_view, std::string_view>, size_t>> pairs(counts.begin(), counts.end());
  sort_greatest_first(pairs, [](const auto& pair) { return pair.second; });
  std::vector<std::string> all;
  for (const auto& [producers, count] : pairs) describe_change(role, producers.first, producers.second, all);
  if (all.empty() && !before.command_line.empty() && !after.command_line.empty())
    describe_change(role, before.command_line, after.command_line, all);
  if (pairs.empty() && !before.comment.empty() && !after.comment.empty() && before.comment != after.comment)
    all.push_back(fmt::format("the tools that built {} changed from {} to {}", role, before.comment, after.comment));
  std::vector<std::string> notes;
  for (std::string& note : all) {
    if (notes.size() < kMaxNotesOfAModule && std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
  }
  return notes;
}

}  // namespace

std::vector<std::string> build_notes(BothSides<SideSource>& sides) {
  BothSides<std::map<std::string, ModuleBuild>> builds;
  for_both_sides([&](size_t side) { builds[side] = builds_of(sides[side]); });
  std::vector<std::string> notes;
  for (const auto& [role, before] : builds[kOld]) {
    const auto after = builds[kNew].find(role);
    if (after != builds[kNew].end())
      std::ranges::move(changes_of(role, before, after->second), std::back_inserter(notes));
  }
  BothSides<Words> libraries;
  for (const size_t side : {kOld, kNew}) {
    for (const ModuleId id : sides[side].own_modules()) {
      if (is_system_module(sides[side].profile.modules[id]))
        libraries[side].insert(role_of(sides[side].profile.modules[id]));
    }
  }
  std::vector<std::string> changed;
  std::ranges::set_intersection(libraries[kOld], libraries[kNew], std::back_inserter(changed));
  if (!changed.empty())
    notes.push_back(fmt::format("the two sides ran different builds of {}", fmt::join(changed, ", ")));
  return notes;
}

}  // namespace tally::diff
