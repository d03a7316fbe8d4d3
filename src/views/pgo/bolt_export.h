#pragma once

#include "views/pgo/subject.h"

namespace tally::pgo {

// Writes BOLT's branch profile, and tells the user what it covers and which flags are missing.
void write_fdata(const Subjects& subjects, OutputFile& output);

}  // namespace tally::pgo
