// This is patience diff. A line that each side has just once is a safe anchor, unlike `}`. The longest run of anchors
// that is in order on both sides splits the text into smaller pieces, in which more lines are unique.
#include "views/diff/alignment.h"

#include <algorithm>
#include <cctype>
#include <compare>
#include <unordered_map>
#include <utility>

#include "base/support/id_table.h"

namespace tally::diff {
namespace {

// A piece with no anchors is searched pair by pair, up to this many pairs.
constexpr u64 kMaxPairs = 1 << 20;
// Each round could split off just one line, so the number of rounds is bounded too.
constexpr u32 kMaxRounds = 64;

struct Piece {
  u32 old_first, old_end, new_first, new_end;
  u32 round = 0;
};

using Pair = std::pair<u32, u32>;

std::vector<Pair> unique_pairs(std::span<const std::string> before, std::span<const std::string> after, Piece piece) {
  struct Uses {
    u32 old_count = 0, new_count = 0, new_index = 0;
  };
  std::unordered_map<std::string_view, Uses> uses;
  for (u32 i = piece.old_first; i < piece.old_end; i++) uses[before[i]].old_count++;
  for (u32 j = piece.new_first; j < piece.new_end; j++) {
    Uses& line = uses[after[j]];
    line.new_count++;
    line.new_index = j;
  }
  std::vector<Pair> pairs;
  for (u32 i = piece.old_first; i < piece.old_end; i++) {
    const Uses& line = uses[before[i]];
    if (line.old_count == 1 && line.new_count == 1) pairs.emplace_back(i, line.new_index);
  }
  return pairs;
}

// The longest subsequence whose new indexes increase.
std::vector<Pair> longest_run(const std::vector<Pair>& pairs) {
  std::vector<u32> ends;  // for each length, the last pair of the best run
  std::vector<u32> previous(pairs.size());
  for (u32 i = 0; i < pairs.size(); i++) {
    const auto place = std::ranges::lower_bound(ends, pairs[i].second, {}, [&](u32 end) { return pairs[end].second; });
    previous[i] = place == ends.begin() ? kUnpaired : place[-1];
    (place == ends.end() ? ends.emplace_back() : *place) = i;
  }
  std::vector<Pair> run;
  for (u32 i = ends.empty() ? kUnpaired : ends.back(); i != kUnpaired; i = previous[i]) run.push_back(pairs[i]);
  std::ranges::reverse(run);
  return run;
}

void pair_by_likeness(Piece piece, const std::function<double(u32, u32)>& likeness, std::vector<u32>& partners) {
  const size_t rows = piece.old_end - piece.old_first;
  const size_t columns = piece.new_end - piece.new_first;
  if (rows * columns == 1) partners[piece.old_first] = piece.new_first;
  if (rows * columns <= 1 || rows * columns > kMaxPairs) return;
  // The best sum for the lines from i and j on.
  std::vector<double> sums((rows + 1) * (columns + 1));
  const auto sum = [&](size_t i, size_t j) -> double& { return sums[i * (columns + 1) + j]; };
  for (size_t i = rows; i-- > 0;) {
    for (size_t j = columns; j-- > 0;) {
      sum(i, j) = std::max(
          {sum(i + 1, j), sum(i, j + 1), sum(i + 1, j + 1) + likeness(piece.old_first + i, piece.new_first + j)});
    }
  }
  for (size_t i = 0, j = 0; i < rows && j < columns;) {
    if (sum(i, j) <= sum(i + 1, j)) {
      i++;
    } else if (sum(i, j) <= sum(i, j + 1)) {
      j++;
    } else {
      partners[piece.old_first + i++] = piece.new_first + j++;
    }
  }
}

bool is_word_character(char c) { return std::isalnum(static_cast<u8>(c)) != 0 || c == '_'; }

}  // namespace

std::vector<u32> align(std::span<const std::string> before, std::span<const std::string> after,
                       const std::function<double(u32, u32)>& likeness) {
  std::vector<u32> partners(before.size(), kUnpaired);
  std::vector<Piece> pieces{{0, static_cast<u32>(before.size()), 0, static_cast<u32>(after.size())}};
  while (!pieces.empty()) {
    Piece piece = pieces.back();
    pieces.pop_back();
    const auto has_both = [&] { return piece.old_first < piece.old_end && piece.new_first < piece.new_end; };
    while (has_both() && before[piece.old_first] == after[piece.new_first])
      partners[piece.old_first++] = piece.new_first++;
    while (has_both() && before[piece.old_end - 1] == after[piece.new_end - 1])
      partners[--piece.old_end] = --piece.new_end;
    if (!has_both()) continue;
    const std::vector<Pair> anchors =
        piece.round++ < kMaxRounds ? longest_run(unique_pairs(before, after, piece)) : std::vector<Pair>();
    if (anchors.empty()) {
      pair_by_likeness(piece, likeness, partners);
      continue;
    }
    for (const auto& [i, j] : anchors) {
      partners[i] = j;
      pieces.push_back(
          {std::exchange(piece.old_first, i + 1), i, std::exchange(piece.new_first, j + 1), j, piece.round});
    }
    pieces.push_back(piece);
  }
  return partners;
}

Features features_of_code(std::string_view code, std::string_view own_name) {
  Features features;
  u64 previous = 0;
  for (auto at = code.begin(); at != code.end();) {
    const auto end = is_word_character(*at) ? std::find_if_not(at, code.end(), is_word_character) : at + 1;
    const std::string_view word(std::exchange(at, end), end);
    if (std::isspace(static_cast<u8>(word.front())) != 0 || word == own_name) continue;
    const u64 hash = std::hash<std::string_view>()(word);
    if (is_word_character(word.front())) features.push_back(hash);
    features.push_back(hash_pair(std::exchange(previous, hash), hash));
  }
  std::ranges::sort(features);
  return features;
}

double likeness_of(const Features& a, const Features& b) {
  size_t common = 0;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    const std::strong_ordering order = *i <=> *j;
    common += order == 0 ? 1 : 0;
    if (order <= 0) ++i;
    if (order >= 0) ++j;
  }
  return common == 0 ? 0 : 2.0 * static_cast<double>(common) / static_cast<double>(a.size() + b.size());
}

}  // namespace tally::diff
