// The text form of a profile, which `tally dump` writes. docs/file-format.md describes it.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "profile/model/profile.h"

namespace tally {

constexpr std::string_view kTextMagic = "tally-profile";
constexpr std::string_view kFoldedCallsWord = "*calls";
constexpr std::string_view kFoldedMiddleWord = "*middle";

// The profile must be normalized. `write` gets a line at a time.
void dump_profile(const Profile& profile, const std::function<void(std::string_view)>& write);

// Whether the first line that is not blank or a comment is the header. `start` need not be the whole text.
bool is_text_profile(std::string_view start);

// The result is normalized. `name` is for errors, which also give the line.
Profile parse_profile(std::string_view text, const std::string& name);

}  // namespace tally
