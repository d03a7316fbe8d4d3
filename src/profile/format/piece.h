// How the functions, blocks and edges of a module are stored, so that files are small and quick to sum.
//
// The code is cut into pieces, each a short range of addresses. A piece is stored as two things:
//   its shape    which code ran and which branches were taken, with no counts
//   its numbers  the few counts from which all the others follow
//
// Most counts follow from others, since as much flows out of a block as flows in. Take `if (x) a(); else b();` in a
// function that was called 10 times and took the `else` 3 times. The numbers are 10 and 3. The first block ran 10
// times, because the function was called that often, and the `then` block ran the 7 times that are left.
//
// Counts follow from the numbers by addition and subtraction alone. So where two runs have a piece of the same shape,
// as runs of one program mostly do, their sum is that shape with the numbers added; see shape_sum.h.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/support/bytes.h"
#include "profile/model/profile.h"

namespace tally::format {

enum ShapeColumn : u8 { kFunctions, kSymbols, kBlocks, kSkips, kLengths, kEdges, kNearTargets, kRest };
constexpr size_t kShapeColumns = 8;
using ShapeWriters = std::array<ByteWriter, kShapeColumns>;
using ShapeReaders = std::array<ByteReader, kShapeColumns>;

struct Piece {
  ModuleId module = kNoModule;
  u64 address = 0;
  std::span<const Function> functions;
  std::span<const Block> blocks;
  std::span<const Edge> edges;     // that start here
  std::span<const Edge> arrivals;  // that end here, and are in no other piece
};

void write_piece(const Module& module, const Piece& piece, ShapeWriters& shape, ByteWriter& numbers);

// The file and module that a piece belongs to.
struct PieceOrigin {
  std::string_view file;
  ModuleId module = kNoModule;
  size_t module_count = 0;
};

// The address of the next piece.
u64 piece_address(ShapeReaders shape);
// Its part of the first column: that address, and the place, size and length of name of each function.
Bytes functions_part(ShapeReaders shape);

// Appends the next piece's rows to `module`, and takes the numbers that it needs off the front of `numbers`.
void read_piece(const PieceOrigin& origin, ShapeReaders& shape, std::span<const u64>& numbers, Module& module);

}  // namespace tally::format
