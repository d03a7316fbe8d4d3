// The page's data is JSON inside <script> elements.
#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace tally::html {

using Json = nlohmann::json;

template <typename Range, typename Convert>
Json array_of(const Range& range, const Convert& convert) {
  Json items = Json::array();
  for (const auto& item : range) items.push_back(convert(item));
  return items;
}

// Text that cannot end its element. In strings, control characters and broken UTF-8 become \xNN. A number that
// JavaScript would round becomes a string of digits.
std::string script_text(Json data);

}  // namespace tally::html
