// The distinct shapes of pieces (see piece.h) in some files, each with the sum of the numbers that it came with.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/support/id_table.h"
#include "profile/format/piece.h"

namespace tally::format {

// Only `sums` changes once a shape is in a table.
struct Shape {
  // `before` and `after` are the columns as they stood before and after the piece was read.
  Shape(u64 piece_fingerprint, const ShapeReaders& before, const ShapeReaders& after, size_t number_count);
  ShapeReaders columns() const;

  u64 fingerprint;
  std::vector<u64> sums;
  std::array<u64, kShapeColumns> sizes{};  // of its part of each column
  std::vector<u8> parts;
};

class ModuleShapes {
 public:
  Shape* find(u64 fingerprint) const;
  // The symbols of a shape with this functions_part(), if there is one.
  std::optional<ByteReader> symbols_for(Bytes functions) const;
  // Makes a copy, whose sums are zero. It never moves.
  Shape& add(const Shape& shape);
  // Appends the rows that the shapes and their sums stand for.
  void expand(const PieceOrigin& origin, Module& module) const;

 private:
  std::vector<std::unique_ptr<Shape>> shapes_;
  IdTable index_;
  std::unordered_map<std::string_view, const Shape*> by_functions_;
};

// Shapes name other modules by their index, so only files with the same list of modules can share them.
struct ProgramShapes {
  // A normalized profile whose `runs` is 0.
  Profile expand() const;

  std::vector<Module> modules;  // with no rows
  std::vector<ModuleShapes> shapes;
};

}  // namespace tally::format
