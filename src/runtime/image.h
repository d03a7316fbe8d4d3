// The runtime as the rewriter sees it: bytes to copy.
#pragma once

#include "abi/module.h"
#include "support/bytes.h"

namespace tally::runtime {

Bytes image();
abi::RuntimeHeader header();
// From the start of the image.
u32 routine(abi::Routine which);

}  // namespace tally::runtime
