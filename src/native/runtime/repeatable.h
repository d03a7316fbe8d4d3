// Under --repeatable, a program's random bytes are the same on every run, so that its hash tables are too.
#pragma once

#include "native/runtime/state.h"

namespace tally::runtime {

inline void fill_repeatably(u8* bytes, u64 size) {
  for (u64 done = 0; bytes != nullptr && done < size; done += sizeof(u64)) {
    const u64 value = mix(__atomic_add_fetch(&process().random_state, kMixIncrement, __ATOMIC_RELAXED));
    memcpy(bytes + done, &value, least<u64>(size - done, sizeof value));
  }
}

}  // namespace tally::runtime
