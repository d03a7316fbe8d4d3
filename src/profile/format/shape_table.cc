#include "profile/format/shape_table.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/support/parallel_rows.h"
#include "profile/format/container.h"
#include "profile/model/module_order.h"
#include "profile/model/normalize.h"

namespace tally::format {
namespace {

constexpr std::string_view kWhat = "a shape";
constexpr size_t kRowsOfAShape = 100;  // roughly

// The shapes of one piece repeat most of their rows, so summing them as they come keeps the work in the cache.
Module sum_rows(std::span<const Shape* const> shapes, const PieceOrigin& origin) {
  Module rows;
  size_t summed = 0;
  for (const Shape* shape : shapes) {
    ShapeReaders columns = shape->columns();
    std::span<const u64> numbers = shape->sums;
    read_piece(origin, columns, numbers, rows);
    // Where they do not repeat, a pass for each shape would be quadratic.
    if (rows.blocks.size() + rows.edges.size() < summed + summed / 8) continue;
    normalize_blocks_and_edges(rows);
    summed = rows.blocks.size() + rows.edges.size();
  }
  return rows;
}

}  // namespace

Shape::Shape(u64 piece_fingerprint, const ShapeReaders& before, const ShapeReaders& after, size_t number_count)
    : fingerprint(piece_fingerprint), sums(number_count) {
  for (size_t i = 0; i < kShapeColumns; i++) sizes[i] = after[i].position() - before[i].position();
  parts.reserve(std::accumulate(sizes.begin(), sizes.end(), size_t{0}));
  for (size_t i = 0; i < kShapeColumns; i++) {
    const Bytes part = ByteReader(before[i]).take(sizes[i]);
    parts.insert(parts.end(), part.begin(), part.end());
  }
}

ShapeReaders Shape::columns() const {
  ByteReader in(parts, kWhat);
  const u64* size = sizes.data();
  return array_from<kShapeColumns>([&] { return ByteReader(in.take(*size++), kWhat); });
}

Shape* ModuleShapes::find(u64 fingerprint) const {
  const u32 id = index_.find(fingerprint, [&](u32 known) { return shapes_[known]->fingerprint == fingerprint; });
  return id == IdTable::kAbsent ? nullptr : shapes_[id].get();
}

std::optional<ByteReader> ModuleShapes::symbols_for(Bytes functions) const {
  const auto found = by_functions_.find(to_text(functions));
  return found == by_functions_.end() ? std::nullopt : std::optional(found->second->columns()[kSymbols]);
}

Shape& ModuleShapes::add(const Shape& shape) {
  index_.find_or_add(shape.fingerprint, shapes_.size(), [](u32) { return false; });
  Shape& copy = *shapes_.emplace_back(std::make_unique<Shape>(shape));
  std::ranges::fill(copy.sums, 0);
  by_functions_.try_emplace(to_text(functions_part(copy.columns())), &copy);
  return copy;
}

void ModuleShapes::expand(const PieceOrigin& origin, Module& module) const {
  std::map<u64, std::vector<const Shape*>> by_address;
  for (const auto& shape : shapes_) by_address[piece_address(shape->columns())].push_back(shape.get());
  std::vector<std::vector<const Shape*>> pieces;
  pieces.reserve(by_address.size());
  for (auto& [address, shapes] : by_address) pieces.push_back(std::move(shapes));
  std::vector<Module> rows(pieces.size());
  parallel_for_rows(shapes_.size() * kRowsOfAShape, pieces.size(),
                    [&](size_t i) { rows[i] = sum_rows(pieces[i], origin); });
  for (Module& piece : rows) absorb_module(module, piece);
}

Profile ProgramShapes::expand() const {
  Profile profile{.runs = 0, .modules = modules};
  for (ModuleId id = 0; id < modules.size(); id++) shapes[id].expand({kWhat, id, modules.size()}, profile.modules[id]);
  normalize(profile);
  return profile;
}

}  // namespace tally::format
