#pragma once

#include "base/support/file.h"
#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::exports {

// Packs the profile with all that its views read, and names each packed file on stderr. The caller commits `out`.
void write_archive(const Profile& profile, const symbols::SearchOptions& search, bool with_source, OutputFile& out);

}  // namespace tally::exports
