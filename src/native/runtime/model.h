// The model of caches and branch predictors, for --simulate. Each thread has its own, so that its figures do not depend
// on how threads were scheduled. Without that option all of these do nothing.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

// Gives a new thread an empty model. False if there is no memory for it. The caller holds the Lock.
bool prepare_model(Thread& thread);
void empty_caches(Thread& thread);
// For a thread that is about to count in another window.
void carry_model(const Thread& thread, const Window& window);
// Thread-local data lies at this address.
void note_fs_base(Thread& thread, u64 base);

// These serve requests.
void count_first_miss(Thread& thread);
void simulate_many(Thread& thread, const Registers& registers, abi::ManyAccesses accesses);

}  // namespace tally::runtime
