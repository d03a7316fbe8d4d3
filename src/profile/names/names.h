// What functions and frames are called. Names hold text from binaries, so escape them for where they go.
#pragma once

#include <string>
#include <string_view>

#include "profile/model/profile.h"

namespace tally {

// Demangled, or "0xADDRESS" with no symbol.
std::string symbol_name(std::string_view symbol, u64 address);
std::string function_name(const Function& function);

// The raw symbol of the function that starts at the frame's address; empty if there is none.
std::string_view frame_symbol(const Profile& profile, Frame frame);

// As function_name(), or "[folded]" for frames that were folded away.
std::string frame_name(const Profile& profile, Frame frame);

// `f` for the split-off parts `f.cold`, `f.cold.N` and `f.__part.N`; any other symbol as it is.
std::string_view whole_function_symbol(std::string_view symbol);

// The symbol without any suffix of a compiler's clones, such as `.cold`, `.isra.0`, `.part.2` and `.llvm.123`.
std::string_view source_symbol(std::string_view symbol);

// Whether this is `f.part.N`: the body of `f`, which GCC split off so as to inline its head.
bool is_outlined_part(std::string_view symbol);

// A name that stays the same from one build to the next: source_symbol(), demangled, with no symbol version and none
// of OCaml's serial numbers.
std::string comparable_name(std::string_view symbol);

}  // namespace tally
