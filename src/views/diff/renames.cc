// A rename is claimed only on evidence from the function's body. To have the same caller is not enough, or a bubble
// sort that gave way to a quicksort would be called renamed. The evidence, from the strongest down:
//
// - The same instructions ran equally often. A profile holds their lengths, so this needs no binary.
// - The source lines that ran are mostly the same words.
// - Where there is no source, most instructions have the same lengths and counts.
//
// Less is needed if the function kept its own name, and only its scope or its parameters changed. A function that the
// other build still has is not renamed, however like another it is: it merely did not run there.
#include "views/diff/renames.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"
#include "profile/model/rows.h"
#include "profile/names/names.h"
#include "views/diff/alignment.h"

namespace tally::diff {
namespace {

using source::kNone;

constexpr double kLeastLikeness = 0.7;
constexpr double kLeastLikenessWithOneName = 0.3;
// Very short functions have the same instruction lengths by chance.
constexpr size_t kLeastInstructions = 4;
// Each function of one side is compared with this many of the other's hottest, and with those of its own name or code.
constexpr size_t kHottest = 200;

struct Sketch {
  size_t index = 0;
  std::string source_name;  // from the debug info
  std::string own_name;     // with no scope
  u64 instructions = 0;
  u64 code_hash = 0;   // of all lengths and counts, in order
  u64 shape_hash = 0;  // of the lengths alone
  u8 last_length = 0;
  Features code;
  Features text;
  std::set<u32> lines;
  bool is_in_other_build = false;
};

std::string own_name_of(const std::string& name) {
  const std::string bare = bare_name(name);
  return bare.substr(bare.find_last_of(": ") + 1);
}

void add_instruction(Sketch& sketch, const InstructionCount& instruction) {
  add_to(sketch.instructions, instruction.count);
  sketch.code.push_back(
      hash_pair(std::exchange(sketch.last_length, instruction.length) << 8 | instruction.length, instruction.count));
  sketch.code_hash = sketch.code_hash * 1'000'003 + sketch.code.back();
  sketch.shape_hash = sketch.shape_hash * 1'000'003 + instruction.length;
}

// The lines of the function itself, without those of the code that it inlines.
void add_line(Sketch& sketch, source::Positions& positions, u32 position, u32 inlined_function) {
  while (position != kNone && positions[position].outer != kNone &&
         (inlined_function == kNone || positions[position].function != inlined_function))
    position = positions[position].outer;
  if (position == kNone || positions[position].function == kNone) return;
  sketch.lines.insert(positions[position].line);
  if (sketch.source_name.empty()) sketch.source_name = positions.function(positions[position].function).name;
}

void read_text(Sketch& sketch, SideSource& side) {
  for (const u32 id : sketch.lines) {
    const source::Line& line = side.positions.line(id);
    const symbols::SourceText* text = side.text_of(line.source);
    Features features = text == nullptr ? Features() : features_of_code(text->line(line.number), sketch.own_name);
    move_rows(sketch.text, features);
  }
  std::ranges::sort(sketch.text);
}

std::vector<Sketch> sketches_of(SideSource& side, source::InlinePaths* paths, const std::vector<LoneFunction>& lone) {
  std::vector<Sketch> sketches(lone.size());
  std::map<Frame, size_t> index_of;
  for (size_t i = 0; i < lone.size(); i++) {
    sketches[i] = {.index = i, .own_name = own_name_of(lone[i].name)};
    for (const Frame frame : lone[i].frames) index_of[frame] = i;
  }
  for (const ModuleId id : side.own_modules()) {
    const Module& module = side.profile.modules[id];
    for (const InstructionCount& instruction : instruction_counts(module)) {
      const Frame place{id, instruction.address};
      const auto add = [&](Frame function, u32 inlined_function) {
        const auto found = index_of.find(function);
        if (found == index_of.end()) return;
        add_instruction(sketches[found->second], instruction);
        add_line(sketches[found->second], side.positions, side.positions.at(place), inlined_function);
      };
      add({id, function_at(module, place.address)->address}, kNone);
      for (u32 path = paths != nullptr ? paths->at(place) : kNoNode; path != kNoNode; path = (*paths)[path].parent)
        add((*paths)[path].frame, paths->source_of((*paths)[path].frame));
    }
  }
  std::erase_if(sketches, [](const Sketch& sketch) { return sketch.code.empty(); });
  for (Sketch& sketch : sketches) {
    std::ranges::sort(sketch.code);
    read_text(sketch, side);
  }
  sort_greatest_first(sketches, &Sketch::instructions);
  return sketches;
}

std::unordered_set<std::string_view> symbols_of(SideSource& side) {
  std::unordered_set<std::string_view> symbols;
  for (const ModuleId id : side.own_modules()) {
    const symbols::Binary* binary = side.binaries.find(id);
    if (binary == nullptr) continue;
    for (const symbols::NamedRange& function : binary->symbols().functions())
      symbols.insert(source_symbol(function.symbol));
  }
  return symbols;
}

bool has_one_name(const Sketch& a, const Sketch& b) { return !a.source_name.empty() && a.source_name == b.source_name; }

// 0 if they are not the same function.
double likeness_of(const Sketch& a, const Sketch& b) {
  if (has_one_name(a, b)) return 10;
  if (a.is_in_other_build || b.is_in_other_build) return 0;
  const bool is_long = a.code.size() >= kLeastInstructions;
  const bool has_text = !a.text.empty() && !b.text.empty();
  const bool has_own_name = a.own_name == b.own_name;
  const double of_code = is_long ? diff::likeness_of(a.code, b.code) : 0;
  double likeness = has_text ? diff::likeness_of(a.text, b.text) : of_code;
  const bool has_same_code = is_long && a.code_hash == b.code_hash;
  // The input may have changed too, and with it every count.
  const bool has_same_shape = !has_text && a.code.size() >= 3 * kLeastInstructions && a.shape_hash == b.shape_hash;
  if (has_same_shape) likeness = std::max(likeness, kLeastLikeness);
  if (likeness < (has_own_name || has_same_code ? kLeastLikenessWithOneName : kLeastLikeness)) return 0;
  return likeness + of_code + (has_own_name ? 1 : 0);
}

}  // namespace

std::vector<Rename> find_renames(BothSides<SideSource>& sides, BothSides<source::InlinePaths*> paths,
                                 const BothSides<std::vector<LoneFunction>>& lone) {
  if (lone[kOld].empty() || lone[kNew].empty()) return {};
  BothSides<std::vector<Sketch>> sketches;
  BothSides<std::unordered_set<std::string_view>> symbols;
  for_both_sides([&](size_t side) {
    sketches[side] = sketches_of(sides[side], paths[side], lone[side]);
    symbols[side] = symbols_of(sides[side]);
  });
  for (const size_t side : {kOld, kNew}) {
    for (Sketch& sketch : sketches[side]) {
      const std::string_view symbol = frame_symbol(sides[side].profile, lone[side][sketch.index].frames.front());
      sketch.is_in_other_build = symbols[1 - side].contains(source_symbol(symbol));
    }
  }

  std::multimap<u64, size_t> by_key;
  const auto keys_of = [](const Sketch& sketch) {
    return std::array{sketch.code_hash, u64{std::hash<std::string>()(sketch.own_name)},
                      u64{std::hash<std::string>()(sketch.source_name)}};
  };
  for (size_t j = 0; j < sketches[kNew].size(); j++) {
    for (const u64 key : keys_of(sketches[kNew][j])) by_key.emplace(key, j);
  }
  std::vector<std::tuple<double, size_t, size_t>> candidates;
  for (size_t i = 0; i < sketches[kOld].size(); i++) {
    std::set<size_t> others;
    for (size_t j = 0; i < kHottest && j < std::min(kHottest, sketches[kNew].size()); j++) others.insert(j);
    for (const u64 key : keys_of(sketches[kOld][i])) {
      auto [other, end] = by_key.equal_range(key);
      for (size_t count = 0; other != end && count < kHottest; ++other, count++) others.insert(other->second);
    }
    for (const size_t j : others) {
      if (const double likeness = likeness_of(sketches[kOld][i], sketches[kNew][j]); likeness > 0)
        candidates.emplace_back(-likeness, i, j);
    }
  }

  std::ranges::sort(candidates);
  BothSides<std::set<size_t>> taken;
  std::vector<Rename> renames;
  for (const auto& [likeness, i, j] : candidates) {
    if (taken[kOld].contains(i) || !taken[kNew].insert(j).second) continue;
    taken[kOld].insert(i);
    renames.push_back(
        {{sketches[kOld][i].index, sketches[kNew][j].index}, has_one_name(sketches[kOld][i], sketches[kNew][j])});
  }
  return renames;
}

}  // namespace tally::diff
