// Parts of a profile, as --thread, --focus and --region choose them. Each result is a normalized profile again, so a
// view needs no code of its own for these options.
//
// Only stacks tell threads and callers apart, and stacks count whole functions. So after a choice by stacks each
// function is a single block, there are no edges, and a `functions_only` gap says so. Instructions that belong to no
// known function go to a module named "[folded]".
//
// Code that ran uncounted makes a part inexact only if that part entered it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "profile/model/profile.h"
#include "profile/names/function_filter.h"

namespace tally {

bool thread_matches(const std::vector<std::string>& globs, const std::string& name, u64 id);

// Keeps the threads and tasks whose name or number matches a glob. Fails if a glob matches none.
void select_threads(Profile& profile, const std::vector<std::string>& globs);

// Fails, with the way out, if the profile has no regions.
void require_regions(const Profile& profile);

// Keeps what ran in a region whose name matches a glob. Fails if a glob matches none.
void select_regions(Profile& profile, const std::vector<std::string>& globs);

struct FocusResult {
  bool has_match = false;
  u64 missing = 0;  // the most of the metric that may have run in focus, but in frames that were folded or lost
};

// Keeps what ran under the functions that match; the outermost of those become the roots.
FocusResult focus_on(Profile& profile, const FunctionFilter& filter, std::string_view metric);

// For each module, whether the profile shows that control went there: by a frame, or with no stacks by an edge.
std::vector<bool> entered_modules(const Profile& profile);

// Whether any stack has a placeholder that may stand for a frame of any module.
bool has_lost_frames(const Profile& profile);

// Fails if the profile has counts for whole functions only. `purpose` is what needs more, such as "--by line".
void require_instruction_counts(const Profile& profile, std::string_view purpose);

}  // namespace tally
