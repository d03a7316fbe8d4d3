#pragma once

#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::source {

// Makes each PLT stub part of the function that it leads to, which is the one that the source calls. A stub stays if it
// led to several functions, or into code that was not counted. Afterwards the profile has counts for whole functions
// only.
void fold_plt_stubs(Profile& profile, const symbols::SearchOptions& search);

}  // namespace tally::source
