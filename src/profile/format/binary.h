// The binary form of a profile. docs/file-format.md is its specification.
#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"
#include "profile/model/profile.h"

namespace tally {

// The profile must be normalized. Equal profiles give equal bytes.
std::vector<u8> encode_profile(const Profile& profile);

// Writes encode_profile(profile). The caller commits the file.
void write_profile(const Profile& profile, OutputFile& out);

// Whether the bytes start as the binary form does, or are cut short within that start.
bool is_binary_profile(Bytes bytes);

// The result is normalized. `name` is for errors.
Profile decode_profile(Bytes bytes, const std::string& name);

}  // namespace tally
