// The two sections that hold the pieces of all modules: `shapes`, and `counts` with each shape's fingerprint.
#pragma once

#include <vector>

#include "profile/format/container.h"
#include "profile/format/piece.h"

namespace tally::format {

std::vector<PackedSection> pack_code(const Profile& profile);

// Fills the modules, which must be there already.
void read_code(const Container& file, Profile& profile);

struct CountsSection {
  CountsSection(const Container& file, size_t module_count);

  u64 largest_count = 0;                       // of any function's calls, block or edge
  std::vector<std::vector<u64>> fingerprints;  // for each module, of each piece
  std::vector<u64> numbers;                    // of all pieces
};

// read_piece(), which also fails unless the piece has this fingerprint. Leaves the piece's shape in `shape`: its part
// of each column, after the length of that part.
void read_checked_piece(const PieceOrigin& origin, u64 fingerprint, ShapeReaders& columns,
                        std::span<const u64>& numbers, Module& module, ByteWriter& shape);

}  // namespace tally::format
