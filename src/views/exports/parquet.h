#pragma once

#include <functional>
#include <string>

#include "profile/model/profile.h"

namespace tally::fleet {

// Writes functions.parquet, branches.parquet and labels.parquet into `folder`, which is made if need be. It runs
// DuckDB: $TALLY_DUCKDB, or else `duckdb` on $PATH.
void write_parquet(const Profile& profile, const std::function<bool(ModuleId)>& is_wanted, const std::string& folder);

}  // namespace tally::fleet
