#include "views/annotate/file_names.h"

#include <algorithm>
#include <cctype>

namespace tally::annotate {

std::string FileNames::next(std::string_view function_name) {
  constexpr size_t kMaxLength = 120;
  std::string stem;
  for (const unsigned char c : function_name) {
    if (std::isalnum(c) != 0 || c == '_' || (c == '.' && !stem.empty() && !stem.ends_with('.'))) {
      stem += static_cast<char>(c);
    } else if (!stem.ends_with('_')) {
      stem += '_';
    }
  }
  stem.resize(std::clamp<size_t>(stem.size(), 1, kMaxLength), '_');
  std::string folded = stem;
  std::ranges::transform(folded, folded.begin(), [](unsigned char c) { return std::tolower(c); });
  // No stem holds a dash, so a numbered name is never that of another function.
  const size_t uses = ++uses_[folded];
  return stem + (uses > 1 ? "-" + std::to_string(uses) : "") + ".txt";
}

}  // namespace tally::annotate
