#pragma once

#include <string>

#include "tool/commands/view_options.h"
#include "views/diff/compare.h"

namespace tally {

// Loads the chosen part of two profiles and compares them. The request's metric and part come from `view`.
diff::Comparison load_comparison(const std::string& before, const std::string& after, ViewOptions view,
                                 diff::Request request);

}  // namespace tally
