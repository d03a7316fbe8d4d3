// The sections that refer to strings: all but those of code, stack nodes and region parts.
#pragma once

#include <vector>

#include "profile/format/container.h"
#include "profile/format/string_pool.h"
#include "profile/model/profile.h"

namespace tally::format {

// The last of the result is the section of strings.
std::vector<PackedSection> pack_named_sections(const Profile& profile, StringPoolWriter& strings);
void read_named_sections(const Container& file, Profile& profile);

// normalize(), with the name of the file in its errors.
void normalize_read_profile(Profile& profile, std::string_view name);

}  // namespace tally::format
