// Lines are paired in two steps. First the two texts of each file are aligned, as by `diff`. Then what is left is
// paired within each function. That finds a function that moved, even to another file. It also serves when the old text
// is gone, as after an edit in place: the columns at which a line's instructions start then stand for its text.
#include "views/diff/lines.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "base/support/file.h"
#include "base/support/greatest_first.h"
#include "profile/model/query.h"
#include "views/diff/alignment.h"

namespace tally::diff {
namespace {

using source::kNone;

constexpr double kLeastLikeness = 0.4;

std::string without_spaces(std::string_view line) {
  std::string text(line);
  std::erase_if(text, [](u8 c) { return std::isspace(c) != 0; });
  return text;
}

std::vector<u32> align_code(const BothSides<std::vector<std::string_view>>& lines) {
  BothSides<std::vector<std::string>> keys;
  BothSides<std::vector<std::optional<Features>>> features;
  for (const size_t side : {kOld, kNew}) {
    for (const std::string_view line : lines[side]) keys[side].push_back(without_spaces(line));
    features[side].resize(lines[side].size());
  }
  const auto features_at = [&](size_t side, u32 index) -> const Features& {
    std::optional<Features>& known = features[side][index];
    return known ? *known : known.emplace(features_of_code(lines[side][index]));
  };
  return align(keys[kOld], keys[kNew], [&](u32 i, u32 j) {
    const double likeness = likeness_of(features_at(kOld, i), features_at(kNew, j));
    return likeness >= kLeastLikeness ? likeness : 0;
  });
}

size_t common_ending(std::string_view a, std::string_view b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

}  // namespace

u64 LinePair::distance() const {
  return std::max(cost(kOld).value, cost(kNew).value) - std::min(cost(kOld).value, cost(kNew).value);
}

std::string obstacle_to_lines(BothSides<SideSource>& sides, const Metric& metric) {
  BothSides<std::map<std::string, const symbols::Binary*>> binaries;
  for (const size_t side : {kOld, kNew}) {
    const Profile& profile = sides[side].profile;
    if (has_gap(profile, GapKind::functions_only)) return "--thread leaves counts for whole functions only";
    for (const ModuleId id : sides[side].own_modules()) {
      const Module& module = profile.modules[id];
      if (!symbols::has_file(module) || is_system_module(module)) continue;
      const symbols::Binary* binary = binaries[side][role_of(module)] = sides[side].binaries.find(id);
      if (binary != nullptr) continue;
      return fmt::format("the {} build of {} is not at hand; compare archives, or use --search-dir",
                         side == kOld ? "old" : "new", module.path);
    }
  }
  if (metric.is_per_function) return fmt::format("{} is known for whole functions only", metric.name);
  for (const auto& [role, before] : binaries[kOld]) {
    const auto after = binaries[kNew].find(role);
    if (after == binaries[kNew].end() || before->debug_info().empty() == after->second->debug_info().empty()) continue;
    return (before->debug_info().empty() ? before : after->second)->debug_info_advice();
  }
  return "";
}

LineComparison::LineComparison(BothSides<SideSource>& sides, const std::string& metric, bool keeps_library_lines,
                               std::map<std::string, std::string> new_names)
    : sides_(sides), new_names_(std::move(new_names)) {
  LibraryCode library_code = keeps_library_lines ? LibraryCode::on_own_lines : LibraryCode::where_inlined;
  if (!keeps_library_lines && has_all_call_sites(sides[kOld].profile) && has_all_call_sites(sides[kNew].profile))
    library_code = LibraryCode::where_inlined_or_called;
  for_both_sides([&](size_t side) {
    charges_[side] = charge_lines(sides[side], metric, library_code);
    partners_[side].assign(charges_[side].size(), kNone);
    for (u32 id = 0; id < charges_[side].size(); id++) {
      const LineCharge& charge = charges_[side][id];
      if (charge.instruction.module == kNoModule) continue;
      const source::Line& line = sides[side].positions.line(id);
      File& file = files_[side][line.file];
      if (file.source == nullptr || (charge.is_in_own_module && !file.is_in_own_module)) file.source = line.source;
      file.is_in_own_module |= charge.is_in_own_module;
      file.lines.push_back(id);
    }
    // Reading a text checks it against the debug info, which takes long enough to do side by side.
    for (auto& [path, file] : files_[side]) {
      if (file.is_in_own_module && !is_system_source(path)) sides[side].text_of(file.source);
    }
  });
  pair_files();
  pair_within_files();
  pair_within_functions();
  list_pairs();
}

LineVersion LineComparison::version_of(size_t side, u32 line) const {
  return {sides_[side].positions.line(line), charges_[side][line].cost, charges_[side][line].instruction};
}

const source::SourceFunction* LineComparison::function_of(size_t side, const LineVersion& version) {
  if (version.instruction.module == kNoModule || version.line.file.empty()) return nullptr;
  source::Positions& positions = sides_[side].positions;
  const source::SourceFunction* declared_here = nullptr;
  for (u32 at = positions.at(version.instruction); at != kNone; at = positions[at].outer) {
    if (positions[at].function == kNone) continue;
    const source::SourceFunction& function = positions.function(positions[at].function);
    const source::Line& line = positions.line(positions[at].line);
    if (line.number == version.line.number && line.file == version.line.file) return &function;
    if (function.declared->line == version.line.number && function.declared->file == version.line.file)
      declared_here = &function;
  }
  return declared_here;
}

const source::SourceFunction* LineComparison::function_of(const LinePair& pair) {
  for (const size_t side : {kNew, kOld}) {
    const std::optional<LineVersion>& version = pair.versions[side];
    if (const source::SourceFunction* function = version ? function_of(side, *version) : nullptr) return function;
  }
  return nullptr;
}

// The same for a function on both sides, and for all the instances of a template.
const std::string& LineComparison::function_key(size_t side, u32 line) {
  const source::SourceFunction* function = function_of(side, version_of(side, line));
  const auto [entry, is_new] = function_keys_[side].try_emplace(function);
  if (!is_new || function == nullptr) return entry->second;
  entry->second = bare_name(function->name);
  const auto renamed = side == kOld ? new_names_.find(entry->second) : new_names_.end();
  if (renamed != new_names_.end()) entry->second = renamed->second;
  return entry->second;
}

std::optional<std::string_view> LineComparison::text_of(size_t side, const source::Line& line) {
  const symbols::SourceText* text = sides_[side].text_of(line.source);
  return text != nullptr && line.number - 1 < text->lines.size() ? std::optional(text->line(line.number))
                                                                 : std::nullopt;
}

bool LineComparison::has_aligned_text(size_t side, const source::Line& line) const {
  const auto file = files_[side].find(line.file);
  return file != files_[side].end() && !file->second.partner_lines.empty();
}

std::optional<source::Line> LineComparison::counterpart(size_t side, const source::Line& line) const {
  const auto found = files_[side].find(line.file);
  if (found == files_[side].end()) return {};
  const File& file = found->second;
  const auto other = files_[1 - side].find(file.partner);
  const symbols::SourceFile* source = other != files_[1 - side].end() ? other->second.source : nullptr;
  if (file.is_unchanged || (line.number == 0 && !file.partner.empty()))
    return source::Line{file.partner, line.number, source};
  if (line.number - 1 >= file.partner_lines.size() || file.partner_lines[line.number - 1] == kUnpaired) return {};
  return source::Line{file.partner, file.partner_lines[line.number - 1] + 1, source};
}

// Two checkouts have different paths, so a file with no namesake takes the one whose path ends most like its own.
void LineComparison::pair_files() {
  std::multimap<std::string_view, std::string_view> new_paths;
  for (const auto& [path, file] : files_[kNew]) new_paths.emplace(base_name(path), path);
  std::vector<std::tuple<size_t, std::string_view, std::string_view>> candidates;
  for (const auto& [path, file] : files_[kOld]) {
    for (auto [other, end] = new_paths.equal_range(base_name(path)); other != end; ++other) {
      const bool may_have_moved = file.is_in_own_module && files_[kNew].at(other->second).is_in_own_module;
      if (path == other->second || may_have_moved)
        candidates.emplace_back(path == other->second ? 0 : ~common_ending(path, other->second), path, other->second);
    }
  }
  std::ranges::sort(candidates);
  std::vector<std::string_view> without_text;
  for (const auto& [rank, old_path, new_path] : candidates) {
    File& before = files_[kOld].at(old_path);
    File& after = files_[kNew].at(new_path);
    if (!before.partner.empty() || !after.partner.empty()) continue;
    before.partner = new_path;
    after.partner = old_path;
    align_texts(before, after);
    if (!before.is_unchanged && before.partner_lines.empty()) without_text.push_back(new_path);
  }
  // A file that ran on one side only is the same on the other, if its binary is.
  for (auto& files : files_) {
    for (auto& [path, file] : files) {
      if (!file.partner.empty() || (file.is_in_own_module && !path.empty() && !is_system_source(path))) continue;
      file.partner = path;
      file.is_unchanged = true;
    }
  }
  if (without_text.empty()) return;
  notes_.push_back(fmt::format(
      "one side lacks the text of {}{}, so lines are paired by their place in their function; compare archives to pair "
      "them by text",
      without_text.front(), without_text.size() > 1 ? fmt::format(" and {} more", without_text.size() - 1) : ""));
}

void LineComparison::align_texts(File& before, File& after) {
  const bool has_sums = before.source != nullptr && after.source != nullptr && before.source->md5 && after.source->md5;
  const bool is_system_file =
      before.partner == after.partner && (before.partner.empty() || is_system_source(before.partner));
  before.is_unchanged = after.is_unchanged = (!before.is_in_own_module && !after.is_in_own_module) ||
                                             (has_sums ? before.source->md5 == after.source->md5 : is_system_file);
  if (before.is_unchanged) return;
  const BothSides<const symbols::SourceText*> texts{sides_[kOld].text_of(before.source),
                                                    sides_[kNew].text_of(after.source)};
  if (texts[kOld] == nullptr || texts[kNew] == nullptr) return;
  before.is_unchanged = after.is_unchanged = texts[kOld]->md5 == texts[kNew]->md5;
  if (before.is_unchanged) return;
  before.partner_lines = align_code({texts[kOld]->lines, texts[kNew]->lines});
  after.partner_lines.assign(texts[kNew]->lines.size(), kUnpaired);
  for (u32 i = 0; i < before.partner_lines.size(); i++) {
    if (before.partner_lines[i] != kUnpaired) after.partner_lines[before.partner_lines[i]] = i;
  }
}

// When functions change places, the texts pair a `}` or a `return 0;` of one with that of another. So such a pair is
// refused if either function is on both sides.
void LineComparison::pair_within_files() {
  BothSides<std::set<std::string_view>> functions;
  for_both_sides([&](size_t side) {
    for (const auto& [path, file] : files_[side]) {
      for (const u32 id : file.is_unchanged ? std::span<const u32>() : file.lines)
        functions[side].insert(function_key(side, id));
    }
  });
  for (const auto& [path, file] : files_[kOld]) {
    const auto other = files_[kNew].find(file.partner);
    if (other == files_[kNew].end()) continue;
    std::map<u32, u32> id_of_number;
    for (const u32 id : other->second.lines) id_of_number[sides_[kNew].positions.line(id).number] = id;
    for (const u32 id : file.lines) {
      const std::optional<source::Line> line = counterpart(kOld, sides_[kOld].positions.line(id));
      const auto found = line ? id_of_number.find(line->number) : id_of_number.end();
      if (found == id_of_number.end()) continue;
      if (!file.is_unchanged) {
        const std::string& before = function_key(kOld, id);
        const std::string& after = function_key(kNew, found->second);
        const bool is_refused =
            before != after && (functions[kNew].contains(before) || functions[kOld].contains(after));
        // A line that holds a lambda is in two functions, and a long one is not paired by chance.
        constexpr size_t kLongLine = 24;
        const std::string text = without_spaces(text_of(kNew, *line).value_or(""));
        if (is_refused && (text.size() < kLongLine ||
                           text != without_spaces(text_of(kOld, sides_[kOld].positions.line(id)).value_or(""))))
          continue;
      }
      partners_[kOld][id] = found->second;
      partners_[kNew][found->second] = id;
    }
  }
}

void LineComparison::pair_within_functions() {
  std::map<std::string_view, BothSides<std::vector<u32>>> lines_of;
  for (const size_t side : {kOld, kNew}) {
    for (const auto& [path, file] : files_[side]) {
      for (const u32 id : file.is_unchanged ? std::span<const u32>() : file.lines) {
        if (partners_[side][id] == kNone) lines_of[function_key(side, id)][side].push_back(id);
      }
    }
  }
  for (auto& [key, lines] : lines_of) {
    if (key.empty() || lines[kOld].empty() || lines[kNew].empty()) continue;
    for (const size_t side : {kOld, kNew}) {
      const source::Positions& positions = sides_[side].positions;
      std::ranges::sort(lines[side], {},
                        [&](u32 id) { return std::tie(positions.line(id).file, positions.line(id).number); });
    }
    pair_lines_of_function(lines);
  }
}

void LineComparison::pair_lines_of_function(const BothSides<std::vector<u32>>& lines) {
  BothSides<std::vector<std::string_view>> texts;
  BothSides<std::vector<std::string>> columns;
  BothSides<std::vector<u32>> offsets;
  for (const size_t side : {kOld, kNew}) {
    for (const u32 id : lines[side]) {
      const LineVersion version = version_of(side, id);
      if (const auto text = text_of(side, version.line)) texts[side].push_back(*text);
      columns[side].push_back(std::to_string(charges_[side][id].columns));
      offsets[side].push_back(version.line.number - function_of(side, version)->declared->line);
    }
  }
  const bool has_texts = texts[kOld].size() == lines[kOld].size() && texts[kNew].size() == lines[kNew].size();
  const std::vector<u32> partners =
      has_texts ? align_code(texts) : align(columns[kOld], columns[kNew], [&](u32 i, u32 j) {
        const bool costs_the_same = charges_[kOld][lines[kOld][i]].cost == charges_[kNew][lines[kNew][j]].cost;
        return 0.5 + (columns[kOld][i] == columns[kNew][j] ? 2 : 0) + (offsets[kOld][i] == offsets[kNew][j] ? 1 : 0) +
               (costs_the_same ? 1 : 0);
      });
  for (size_t i = 0; i < partners.size(); i++) {
    if (partners[i] == kUnpaired) continue;
    // Where the texts of the files are aligned, a line that is left over is only paired with one that is like it.
    const BothSides<std::string_view> pair{has_texts ? texts[kOld][i] : "", has_texts ? texts[kNew][partners[i]] : ""};
    if (has_texts && likeness_of(features_of_code(pair[kOld]), features_of_code(pair[kNew])) < kLeastLikeness) continue;
    partners_[kOld][lines[kOld][i]] = lines[kNew][partners[i]];
    partners_[kNew][lines[kNew][partners[i]]] = lines[kOld][i];
  }
}

void LineComparison::list_pairs() {
  for (const size_t side : {kOld, kNew}) {
    std::set<std::pair<std::string_view, u32>> ran_on_other_side;
    for (const auto& [path, file] : files_[1 - side]) {
      for (const u32 id : file.is_unchanged ? std::span<const u32>() : file.lines)
        ran_on_other_side.emplace(path, sides_[1 - side].positions.line(id).number);
    }
    for (const auto& [path, file] : files_[side]) {
      for (const u32 id : file.lines) {
        const u32 partner = partners_[side][id];
        if (partner != kNone && side == kNew) continue;
        LinePair& pair = pairs_.emplace_back();
        const source::Line line = pair.versions[side].emplace(version_of(side, id)).line;
        if (partner != kNone) {
          pair.versions[kNew] = version_of(kNew, partner);
        } else if (const auto other = counterpart(side, line);
                   other && !ran_on_other_side.contains({other->file, other->number})) {
          pair.versions[1 - side] = LineVersion{*other};
        }
      }
    }
  }
  sort_greatest_first(pairs_, &LinePair::distance);
}

}  // namespace tally::diff
