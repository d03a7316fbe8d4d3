// For the formats that spell out every stack from its root: collapsed stacks and pprof.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"

namespace tally::exports {

// Spelling out a recursion of depth N takes N * N / 2 frames. If that would be large, this returns the threads with the
// middle of their deep stacks folded, and says so.
std::optional<std::vector<Thread>> fold_if_too_deep(const std::vector<Thread>& threads);

// Says how much of `metric` lies at or below folded frames, for which these formats have no totals.
void warn_of_folded_frames(const std::vector<Thread>& threads, std::string_view metric);

}  // namespace tally::exports
