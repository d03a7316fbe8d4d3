#pragma once

#include "views/html/function_list.h"

namespace tally::html {

// The tracks of the profile's timeline, each with its longest calls and pauses. page/timeline.js reads it.
Json timeline_data(const FunctionList& functions);

}  // namespace tally::html
