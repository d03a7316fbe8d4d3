// The functions, blocks and edges of a module are stored in pieces, each a short range of addresses. A piece has a
// shape (which code ran, and which ways it went) and a list of numbers, from which all its counts follow by adding and
// subtracting. Runs of one program have mostly the same shapes, and then summing them is summing those lists.
//
// Most fields follow from others: a block starts where the last one ended, an edge leaves a block's last instruction
// for the start of another, and what flows in flows out. Only what breaks such a rule takes room.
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
