// The graphs that stand-alone copies leave in their counter files, which may be damaged.
#pragma once

#include <memory>
#include <string>

#include "base/support/bytes.h"
#include "native/abi/module.h"

namespace tally::solve {

// Fails unless the result is what the key was made from.
std::vector<u8> unpack_graph(Bytes packed, const abi::ModuleKey& key, const std::string& name);

// Fails unless the bytes are an abi::Graph in which every index is in range, so that the solver may trust it.
std::shared_ptr<const abi::Graph> checked_graph(std::vector<u8> bytes, const std::string& name);

}  // namespace tally::solve
