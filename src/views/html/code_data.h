#pragma once

#include "binary/symbols/source_files.h"
#include "views/annotate/listing.h"
#include "views/html/function_list.h"

namespace tally::html {

// One function's facts, source lines, instructions and blocks. page/listing.js reads it.
Json code_data(const annotate::Listing& listing, const Profile& profile, u64 total, const PartIndex& functions,
               symbols::SourceFiles& sources);

}  // namespace tally::html
