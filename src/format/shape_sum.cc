#include "format/shape_sum.h"

#include <algorithm>

#include "format/named_sections.h"
#include "profile/module_order.h"
#include "profile/normalize.h"
#include "support/saturate.h"

namespace tally::format {
namespace {

// Shapes may take this much, and several times the largest file, so that those of a large program fit too.
constexpr size_t kMemory = 8 << 20;
constexpr size_t kMemoryPerFileByte = 16;

std::string key_of(const std::vector<Module>& modules) {
  ByteWriter key;
  for (const Module& module : modules) {
    const std::string identity = identity_of(module);
    key.uleb(identity.size());
    key.append(to_bytes(identity));
  }
  return std::string(to_text(key.bytes()));
}

// Keeps the memory.
void clear_code(Module& module) {
  module.functions.clear();
  module.blocks.clear();
  module.instruction_lengths.clear();
  module.edges.clear();
}

}  // namespace

ShapeReaders ShapeSum::columns_of(const Shape& shape) const {
  ByteReader in(bytes_.bytes().subspan(shape.first_byte), "a shape");
  return array_from<kShapeColumns>([&] { return ByteReader(in.take(in.uleb()), "a shape"); });
}

std::vector<ShapeSum::Shape> ShapeSum::find_shapes(const Container& file, const CountsSection& counts,
                                                   Program& program) {
  std::vector<Shape> found;
  std::span<const u64> numbers = counts.numbers;
  std::optional<Columns> section;
  std::optional<ShapeReaders> columns;
  size_t pieces_passed = 0;  // in `columns`
  ByteWriter bytes;
  Module rows;

  const auto read_new_shape = [&](ModuleId id, u64 fingerprint) {
    if (!columns) columns = section.emplace(file.unpack(SectionKind::shapes)).next<kShapeColumns>();
    for (; pieces_passed < found.size(); pieces_passed++) {
      ByteReader known(bytes_.bytes().subspan(found[pieces_passed].first_byte), "a shape");
      for (ByteReader& column : *columns) column.take(known.take(known.uleb()).size());
    }
    pieces_passed++;
    std::span<const u64> rest = numbers;
    clear_code(rows);
    read_checked_piece({file.name(), id, program.shapes.size()}, fingerprint, *columns, rest, rows, bytes);
    const u64 address = rows.blocks.empty() ? 0 : rows.blocks.front().address;
    const Shape shape{fingerprint, address, is_used_.size(), bytes_.size(), sums_.size(), numbers.size() - rest.size()};
    is_used_.push_back(false);
    bytes_.append(bytes.bytes());
    sums_.resize(sums_.size() + shape.numbers);
    memory_ += bytes.size() + shape.numbers * sizeof(u64) + sizeof shape;
    return shape;
  };

  for (ModuleId id = 0; id < program.shapes.size(); id++) {
    ModuleShapes& known = program.shapes[id];
    for (const u64 fingerprint : counts.fingerprints[id]) {
      const auto matches = [&](u32 index) { return known.shapes[index].fingerprint == fingerprint; };
      u32 index = known.index.find(fingerprint, matches);
      if (index == IdTable::kAbsent) {
        known.shapes.push_back(read_new_shape(id, fingerprint));
        index = known.index.find_or_add(fingerprint, known.shapes.size() - 1, matches);
      }
      const Shape& shape = found.emplace_back(known.shapes[index]);
      if (shape.numbers > numbers.size()) fail_damaged(file.name());
      numbers = numbers.subspan(shape.numbers);
    }
  }
  if (!numbers.empty()) fail_damaged(file.name());
  return found;
}

std::optional<Profile> ShapeSum::add(Bytes bytes, const std::string& name, u64 weight) {
  const Container file(bytes, name);
  if (!file.all(SectionKind::stacks).empty() || !file.all(SectionKind::timeline).empty()) return std::nullopt;
  Profile rest;
  read_named_sections(file, rest);
  const CountsSection counts(file, rest.modules.size());
  // The numbers wrap, and give the right counts only while no count does.
  const u64 largest = saturating_product(counts.largest_count, weight);
  if (!rest.threads.empty() || largest == kMaxCount) return std::nullopt;
  largest_file_ = std::max(largest_file_, bytes.size());
  if (saturating_sum(largest_sum_, largest) == kMaxCount || memory_ > kMemory + kMemoryPerFileByte * largest_file_) {
    flush();
  }

  const auto [entry, is_new] = programs_.try_emplace(key_of(rest.modules));
  Program& program = entry->second;
  program.shapes.resize(rest.modules.size());
  if (is_new) memory_ += rest.modules.size() * 2 * sizeof(Module) + entry->first.size();
  std::vector<Module> modules = program.modules.empty() ? rest.modules : std::vector<Module>();
  normalize_read_profile(rest, name);
  const std::vector<Shape> shapes = find_shapes(file, counts, program);

  const u64* number = counts.numbers.data();
  for (const Shape& shape : shapes) {
    for (u64& sum : std::span(sums_).subspan(shape.first_number, shape.numbers)) sum += *number++ * weight;
    is_used_[shape.id] = true;
  }
  largest_sum_ += largest;
  if (program.modules.empty()) program.modules = std::move(modules);
  return rest;
}

// Shapes of one piece repeat most of their rows. Summing them in batches, by address, keeps the work in the cache.
void ShapeSum::expand(std::vector<Shape>& shapes, const PieceOrigin& origin, Module& module) const {
  constexpr size_t kBatchEdges = 2048;
  std::erase_if(shapes, [&](const Shape& shape) { return !is_used_[shape.id]; });
  std::ranges::sort(shapes, {}, &Shape::address);
  Module batch;
  for (const Shape& shape : shapes) {
    ShapeReaders columns = columns_of(shape);
    std::span<const u64> numbers = std::span(sums_).subspan(shape.first_number, shape.numbers);
    read_piece(origin, columns, numbers, batch);
    if (batch.edges.size() < kBatchEdges && &shape != &shapes.back()) continue;
    normalize_blocks_and_edges(batch);
    absorb_module(module, batch);
  }
}

Profile ShapeSum::expand(Program& program) const {
  Profile profile{.runs = 0, .modules = std::move(program.modules)};
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    expand(program.shapes[id].shapes, {"a shape", id, profile.modules.size()}, profile.modules[id]);
  }
  normalize(profile);
  return profile;
}

void ShapeSum::flush() {
  for (auto& [key, program] : programs_) {
    if (!program.modules.empty()) emit_(expand(program));
  }
  programs_.clear();
  bytes_.clear();
  sums_.clear();
  is_used_.clear();
  largest_sum_ = memory_ = 0;
}

}  // namespace tally::format
