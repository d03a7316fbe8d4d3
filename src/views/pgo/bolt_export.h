#pragma once

#include "views/pgo/exported_modules.h"

namespace tally::pgo {

// Writes BOLT's branch profile, and warns of missing link flags. Returns the instructions that the profile covers.
u64 write_fdata(const ExportedModule& exported, OutputFile& output);

}  // namespace tally::pgo
