// The part of normalize() that deals with one thread.
#pragma once

#include <span>

#include "profile/model/profile.h"

namespace tally {

bool has_lesser_identity(const Thread& a, const Thread& b);

// One thread from several with the same identity, which it empties. Its tree is in preorder, with siblings ordered by
// frame. Of several open frames it keeps the first in that order.
Thread normalize_threads(std::span<Thread> threads);

}  // namespace tally
