// The code with which a function opens its frame. runtime/stacks.cc explains the shadow stack that it works on.
#pragma once

#include "rewrite/sequences.h"

namespace tally::rewrite {

void emit_frame_hook(const Job& job, u32 function, CodeWriter& writer, Sequences& sequences);

}  // namespace tally::rewrite
