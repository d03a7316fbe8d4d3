// The part of normalize() that deals with threads.
#pragma once

#include <span>
#include <vector>

#include "profile/model/profile.h"

namespace tally {

bool has_lesser_identity(const Thread& a, const Thread& b);

// One thread from several, which it empties. Its tree is in preorder, with siblings ordered by frame and then by call
// site. Of several open frames it keeps the first in that order.
Thread normalize_threads(std::span<Thread> threads);

// Sorts the threads, and returns the runs of those with one identity.
std::vector<std::span<Thread>> group_threads(std::vector<Thread>& threads);

// Makes one node of siblings that differ only in their call site. The thread is normalized before and after. A tree
// that has no sites costs one pass.
void drop_sites(Thread& thread);
void drop_sites(Profile& profile);

// Points the thread's series and open frame at nodes that have moved. `new_index` has kNoNode for a node that is gone.
void follow_moved_nodes(Thread& thread, std::span<const u32> new_index);

void add_activations(Activations& sum, const Activations& other);

}  // namespace tally
