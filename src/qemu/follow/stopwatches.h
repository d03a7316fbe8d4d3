// Times the stretches in which one CPU has its interrupts masked, and those in which it sleeps.
#pragma once

#include "qemu/follow/core.h"

namespace tally::guest {

class Stopwatches {
 public:
  explicit Stopwatches(Core& core) : core_(core) {}

  // After the instruction at `place`, which may have masked or unmasked interrupts. A stretch belongs to the context
  // that began it, even if another ends it.
  void check_mask(ImageAddress place);
  // An interrupt shows that they were not masked, if only for a moment.
  void note_unmasked();

  void fall_asleep();
  void wake();

 private:
  i64 now() const;

  Core& core_;
  ContextRow* sleeper_ = nullptr;
  i64 asleep_since_ = 0;
};

}  // namespace tally::guest
