#include "views/html/json.h"

#include "base/support/text.h"

namespace tally::html {

Json::Json(std::string_view text) : text_("\"") {
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') text_ += '\\';
    text_ += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  text_ += '"';
}

Json Json::array(const std::vector<Json>& items) {
  Json result;
  result.text_ = "[";
  for (const Json& item : items) result.text_.append(&item == items.data() ? "" : ",").append(item.text_);
  result.text_ += ']';
  return result;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json result;
  result.text_ = "{";
  for (const auto& [key, value] : members) {
    result.text_.append(result.text_.size() == 1 ? "\"" : ",\"").append(key).append("\":").append(value.text_);
  }
  result.text_ += '}';
  return result;
}

}  // namespace tally::html
