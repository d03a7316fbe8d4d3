// A change of one figure, as tables show it.
#pragma once

#include <string>

#include "profile/model/profile.h"
#include "views/report/table.h"

namespace tally::diff {

table::Change change_of(const Metric& measure, u64 before, u64 after);
// `value` is one of the change's two.
table::Amount amount_of(table::Change change, u64 value);

// Infinite for growth from nothing.
double percent_of(table::Change change);
// A change that is not zero never shows as zero.
std::string percent_text(table::Change change);

}  // namespace tally::diff
