// Reads the files that a program built with the compiler plugin writes.
#pragma once

#include <string>

#include "base/support/bytes.h"
#include "profile/model/profile.h"

namespace tally::ir {

bool is_counter_file(Bytes bytes);

// Normalized, with one module for each program or shared library. `name` is the path of the file.
Profile read_counter_file(Bytes bytes, const std::string& name);

}  // namespace tally::ir
