// A profile comes in five forms: binary, text, an archive, and the raw counters of a stand-alone copy or of the
// compiler plugin. Its first bytes tell which.
#pragma once

#include <string>

#include "base/support/file.h"
#include "profile/model/profile.h"

namespace tally {

// The content of a profile's file; "-" is stdin. Anything that does not start as a profile does is refused unread.
MappedFile read_profile_file(const std::string& path);

// The result is normalized.
Profile read_profile(Bytes bytes, const std::string& name);

// Whether `path` is a file that starts as a profile does.
bool holds_profile(const std::string& path);

}  // namespace tally
