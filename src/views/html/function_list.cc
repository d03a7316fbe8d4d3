#include "views/html/function_list.h"

#include <algorithm>

#include "base/support/greatest_first.h"
#include "profile/names/names.h"
#include "views/html/limits.h"

namespace tally::html {

FunctionList::FunctionList(const Profile& profile, std::string_view metric) : rows_(function_totals(profile, metric)) {
  if (rows_.size() > kMaxFunctions) {
    sort_greatest_first(rows_, [](const FunctionTotal& row) { return std::max(row.self, row.inclusive); });
    left_out_ = rows_.size() - kMaxFunctions;
    rows_.resize(kMaxFunctions);
  }
  sort_greatest_first(rows_, &FunctionTotal::self);
  for (const FunctionTotal& row : rows_) index_.intern(row.frame);
}

std::string shortened(std::string name) {
  if (name.size() > kMaxNameLength) name.replace(kMaxNameLength, std::string::npos, "...");
  return name;
}

std::string pairing_name(const Profile& profile, Frame frame) {
  const std::string_view symbol = frame_symbol(profile, frame);
  return symbol.empty() ? frame_name(profile, frame) : comparable_name(symbol);
}

}  // namespace tally::html
