// What the Sanitize build precompiles, beyond the standard headers. clang keeps the templates that a precompiled header
// instantiates, and those for copying a Profile are a third of the work for most files.
#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "base/support/error.h"
#include "base/support/file.h"
#include "profile/model/profile.h"

inline bool instantiate_profile(tally::Profile& a, tally::Profile& b) {
  a = tally::Profile(b);
  b = a;
  return tally::Profile(std::move(a)) == b;
}
