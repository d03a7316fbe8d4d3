// JSON that is safe inside a <script> element, built from the inside out.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/support/integers.h"

namespace tally::html {

class Json {
 public:
  Json() = default;  // null
  // A number that JavaScript would round is written as a string of digits.
  template <std::unsigned_integral Number>
  Json(Number number) : text_(std::to_string(number)) {
    if (u64{number} >> 53 != 0) text_ = '"' + text_ + '"';
  }
  // Control characters and broken UTF-8 show as \xNN.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}

  static Json array(const std::vector<Json>& items);
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members);

  template <typename Range, typename Convert>
  static Json array_of(const Range& range, const Convert& convert) {
    std::vector<Json> items;
    items.reserve(std::size(range));
    for (const auto& item : range) items.push_back(convert(item));
    return array(items);
  }

  static Json strings(const std::vector<std::string>& texts) { return array({texts.begin(), texts.end()}); }

  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace tally::html
