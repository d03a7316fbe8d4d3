#pragma once

#include <functional>

#include "base/support/file.h"
#include "profile/model/profile.h"

namespace tally::report {

// One line `root;caller;callee WEIGHT` for each stack whose last frame is in a wanted module. Frames that were folded
// away count as wanted if every module is. With no stacks, each function is a stack of one frame, and a warning says
// so.
void write_collapsed(const Profile& profile, const std::function<bool(ModuleId)>& is_wanted, OutputFile& out);

}  // namespace tally::report
