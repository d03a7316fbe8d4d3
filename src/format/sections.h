// A writer and a reader for each kind of section. A reader needs the kinds above it to have been read.
#pragma once

#include <vector>

#include "format/container.h"
#include "format/string_pool.h"
#include "profile/profile.h"

namespace tally::format {

// The sections that refer to strings, and those strings: run, modules, functions, attributes, threads, timeline, gaps.
std::vector<PackedSection> pack_named_sections(const Profile& profile, StringPoolWriter& strings);
void read_named_sections(const Container& file, Profile& profile);

PackedSection pack_blocks(const Profile& profile);
void read_blocks(const Container& file, Profile& profile);

// The counts of blocks, and the edges.
PackedSection pack_flow(const Profile& profile);
void read_flow(const Container& file, Profile& profile);

}  // namespace tally::format
