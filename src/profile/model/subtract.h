// What ran between two snapshots of one recording.
#pragma once

#include "profile/model/profile.h"

namespace tally {

// Takes the counts of `earlier` out of `later`. Both are normalized, and so is the result.
//
// Extremes cannot be subtracted, so peak metrics, figures that are a greatest value, and the least and greatest costs
// of regions and interrupts are left out. So is the timeline. A value that fell, as `leaked_bytes` can, becomes 0.
//
// Returns the instructions that `earlier` has and `later` lacks. Between consistent snapshots there are none.
u64 subtract_profile(Profile& later, Profile earlier);

}  // namespace tally
