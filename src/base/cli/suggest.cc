#include "base/cli/suggest.h"

#include <algorithm>
#include <numeric>

namespace tally::cli {
namespace {

// The fewest letters to add, drop, change or swap with a neighbour.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); i++) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); j++) {
      cost[i][j] =
          std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool is_swap = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (is_swap) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

std::string_view without_dashes(std::string_view word) {
  return word.substr(std::min(word.size(), word.find_first_not_of('-')));
}

}  // namespace

std::string suggestion(std::string_view word, const std::vector<std::string>& known, const std::string& otherwise) {
  constexpr size_t kLettersPerSlip = 3;
  word = without_dashes(word);
  const std::string* best = nullptr;
  size_t least = word.size() / kLettersPerSlip + 1;
  for (const std::string& candidate : known) {
    const std::string_view name = without_dashes(candidate);
    const size_t distance = name != word && name.starts_with(word) ? 1 : edit_distance(word, name);
    if (distance >= least) continue;
    least = distance;
    best = &candidate;
  }
  return best == nullptr ? otherwise : "did you mean '" + *best + "'?";
}

}  // namespace tally::cli
