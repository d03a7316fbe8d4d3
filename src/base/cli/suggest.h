// Help with a word that was mistyped.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tally::cli {

// "did you mean 'report'?" if one of `known` is close to `word`, and else `otherwise`.
std::string suggestion(std::string_view word, const std::vector<std::string>& known, const std::string& otherwise);

}  // namespace tally::cli
