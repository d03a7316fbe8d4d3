// The runtime as the rewriter sees it: bytes to copy.
#pragma once

#include "base/support/bytes.h"
#include "native/abi/module.h"

namespace tally::runtime {

Bytes image();
abi::RuntimeHeader header();
// From the start of the image.
u32 routine(abi::Routine which);

}  // namespace tally::runtime
