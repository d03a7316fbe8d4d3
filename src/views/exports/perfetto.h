#pragma once

#include <functional>
#include <string>

#include "base/support/file.h"
#include "profile/model/profile.h"

namespace tally {

// Writes the timeline as a Perfetto trace, with a track for each thread, fiber, task and interrupt.
// Fails if the profile has no timeline. The caller commits `out`.
void write_perfetto(const Profile& profile, const std::function<std::string(Frame)>& name_of, OutputFile& out);

}  // namespace tally
