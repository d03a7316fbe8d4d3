// The part of normalize() that deals with the tables of one module.
#pragma once

#include "profile/model/profile.h"

namespace tally {

// Orders modules by build id and code hash, else content hash, else path.
bool has_lesser_identity(const Module& a, const Module& b);

// Equal for two modules only if their identities are.
std::string identity_of(const Module& module);

// Moves the rows of a module with the same identity into `kept`, which then answers to the paths of both.
void absorb_module(Module& kept, Module& other);

// Sorts and sums only blocks and edges, so it also suits a part of a module.
void normalize_blocks_and_edges(Module& module);

void normalize_module(Module& module);

}  // namespace tally
