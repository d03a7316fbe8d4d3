#include "base/cli/suggest.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>

namespace tally::cli {
namespace {

// Letters that are only swapped, and a word that is only cut short, count as one slip.
size_t slips_between(std::string_view word, std::string_view name) {
  if (name != word && (name.starts_with(word) || std::ranges::is_permutation(word, name))) return 1;
  return llvm::StringRef(word).edit_distance(name);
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
    const size_t distance = slips_between(word, without_dashes(candidate));
    if (distance >= least) continue;
    least = distance;
    best = &candidate;
  }
  return best == nullptr ? otherwise : "did you mean '" + *best + "'?";
}

}  // namespace tally::cli
