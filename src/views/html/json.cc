#include "views/html/json.h"

#include "base/support/text.h"

namespace tally::html {
namespace {

constexpr u64 kMaxExactInJavaScript = (u64{1} << 53) - 1;

void make_safe(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) make_safe(item);
  } else if (auto* text = value.get_ptr<std::string*>()) {
    *text = printable(*text);
  } else if (value.is_number_unsigned() && value.get<u64>() > kMaxExactInJavaScript) {
    value = std::to_string(value.get<u64>());
  }
}

}  // namespace

std::string script_text(Json data) {
  make_safe(data);
  std::string text;
  for (const char c : data.dump()) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace tally::html
