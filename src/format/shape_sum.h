// Sums binary profiles without decoding them. For each shape of a piece (see piece.h) it keeps the sum of that piece's
// numbers, so a file whose shapes are all known costs only the reading of its `counts` section.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/code_sections.h"
#include "support/id_table.h"

namespace tally::format {

class ShapeSum {
 public:
  // `emit` gets normalized profiles of no runs, which hold the functions, blocks and edges of the files so far.
  explicit ShapeSum(std::function<void(Profile)> emit) : emit_(std::move(emit)) {}

  // Takes in the file's code, times `weight`, and returns the rest of its profile, normalized and not yet weighted.
  // Returns nothing for a file that must be decoded in full. A file that fails adds nothing.
  std::optional<Profile> add(Bytes bytes, const std::string& name, u64 weight);

  // Emits all that was taken in. It also happens by itself, before a count could overflow or memory grow large.
  void flush();

 private:
  struct Shape {
    u64 fingerprint = 0;
    u64 address = 0;
    size_t id = 0;
    size_t first_byte = 0;    // in bytes_
    size_t first_number = 0;  // in sums_
    size_t numbers = 0;
  };

  struct ModuleShapes {
    std::vector<Shape> shapes;
    IdTable index;
  };

  // Shapes name other modules by their index, so only files with the same list of modules can share them.
  struct Program {
    std::vector<ModuleShapes> shapes;
    std::vector<Module> modules;  // with no rows; empty until a file is taken in
  };

  // The shape of each piece of the file. New ones are read and kept.
  std::vector<Shape> find_shapes(const Container& file, const CountsSection& counts, Program& program);
  ShapeReaders columns_of(const Shape& shape) const;
  void expand(std::vector<Shape>& shapes, const PieceOrigin& origin, Module& module) const;
  Profile expand(Program& program) const;

  std::function<void(Profile)> emit_;
  std::map<std::string, Program> programs_;
  ByteWriter bytes_;
  std::vector<u64> sums_;
  std::vector<bool> is_used_;  // by id; not so if the shape came from a file that then failed
  u64 largest_sum_ = 0;
  size_t memory_ = 0;
  size_t largest_file_ = 0;
};

}  // namespace tally::format
