// Some modules need all the code of their process to be rewritten in a certain way.
#pragma once

#include "base/support/bytes.h"
#include "native/abi/style.h"

namespace tally::rewrite {

// A set of abi::Wish. It is empty for a file that cannot be read.
u32 wishes_of(Bytes file);

// What the user has chosen stays.
abi::Style with_wishes(abi::Style style, u32 wishes);

}  // namespace tally::rewrite
