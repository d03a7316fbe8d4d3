#include "profile/format/code_sections.h"

#include <algorithm>

#include "base/support/hash.h"
#include "base/support/id_table.h"
#include "profile/format/fields.h"

namespace tally::format {
namespace {

// A cut depends only on the code around it, never on what else ran, so that two runs are cut alike. Shorter pieces
// repeat more often between runs, and longer ones make smaller files.
constexpr u64 kFunctionsPerPiece = 3;
constexpr u64 kBytesPerPiece = 1024;

std::vector<u64> cut_addresses(const Module& module) {
  std::vector<u64> cuts;
  auto block = module.blocks.begin();
  for (size_t i = 0; i < module.functions.size(); i++) {
    const u64 start = module.functions[i].address;
    if (module.functions[i].size > kBytesPerPiece || hash_pair(0, start) % kFunctionsPerPiece == 0) {
      cuts.push_back(start);
    }
    const bool is_last = i + 1 == module.functions.size();
    for (u64 part = 0; block != module.blocks.end() && (is_last || block->address < module.functions[i + 1].address);
         ++block) {
      if (const u64 next = (block->address - start) / kBytesPerPiece; std::exchange(part, next) != next) {
        cuts.push_back(block->address);
      }
    }
  }
  return cuts;
}

template <typename Row>
std::span<const Row> take_before(std::span<const Row>& rows, const u64* limit, u64 Row::* address) {
  const auto end =
      std::ranges::find_if(rows, [&](const Row& row) { return limit != nullptr && row.*address >= *limit; });
  const size_t count = end - rows.begin();
  return std::exchange(rows, rows.subspan(count)).first(count);
}

// A large `switch` jumps to a different set of targets in nearly every run, which would give its piece a new shape each
// time. So an indirect edge within a module is stored in the piece of its target, whose shape depends on whether that
// target ran in any case.
struct SplitEdges {
  SplitEdges(const Module& module, ModuleId id) {
    by_source.reserve(module.edges.size());
    for (const Edge& edge : module.edges)
      (edge.indirect && edge.to_module == id ? by_target : by_source).push_back(edge);
    std::ranges::stable_sort(by_target, {}, &Edge::to);
  }

  std::vector<Edge> by_source;
  std::vector<Edge> by_target;
};

std::vector<Piece> cut_into_pieces(const Module& module, ModuleId id, const SplitEdges& edges) {
  const std::vector<u64> cuts = cut_addresses(module);
  Piece rest{id, 0, module.functions, module.blocks, edges.by_source, edges.by_target};
  std::vector<Piece> pieces;
  for (size_t i = 0; i <= cuts.size(); i++) {
    const u64* limit = i < cuts.size() ? &cuts[i] : nullptr;
    const Piece piece{id,
                      i == 0 ? 0 : cuts[i - 1],
                      take_before(rest.functions, limit, &Function::address),
                      take_before(rest.blocks, limit, &Block::address),
                      take_before(rest.edges, limit, &Edge::from),
                      take_before(rest.arrivals, limit, &Edge::to)};
    const size_t rows = piece.functions.size() + piece.blocks.size() + piece.edges.size() + piece.arrivals.size();
    if (rows > 0) pieces.push_back(piece);
  }
  return pieces;
}

u64 largest_count(const Profile& profile) {
  u64 largest = 0;
  for (const Module& module : profile.modules) {
    for (const Function& function : module.functions) largest = std::max(largest, function.calls);
    for (const Block& block : module.blocks) largest = std::max(largest, block.count);
    for (const Edge& edge : module.edges) largest = std::max(largest, edge.count);
  }
  return largest;
}

// A column of ULEB128s. Their lengths cannot be predicted, so this does not branch on them.
std::vector<u64> read_numbers(Bytes column, std::string_view name) {
  constexpr u64 kTooLong = 70;
  std::vector<u64> numbers(column.size() + 1);
  u64* next = numbers.data();
  u64 value = 0;
  u64 shift = 0;
  for (const u8 byte : column) {
    if (shift == kTooLong) fail_damaged(name);
    *next = value | u64{byte & 0x7fU} << shift;
    const u64 goes_on = 0 - u64{byte >= 0x80};
    value = *next & goes_on;
    shift = (shift + 7) & goes_on;
    next += byte < 0x80 ? 1 : 0;
  }
  if (shift != 0) fail_damaged(name);
  numbers.resize(next - numbers.data());
  return numbers;
}

void append_part(ByteWriter& shape, Bytes part) {
  shape.uleb(part.size());
  shape.append(part);
}

}  // namespace

std::vector<PackedSection> pack_code(const Profile& profile) {
  ShapeWriters shapes;
  std::array<ByteWriter, 3> counts;
  auto& [totals, fingerprints, numbers] = counts;
  totals.uleb(largest_count(profile));
  ByteWriter shape;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const SplitEdges edges(profile.modules[id], id);
    const std::vector<Piece> pieces = cut_into_pieces(profile.modules[id], id, edges);
    totals.uleb(pieces.size());
    for (const Piece& piece : pieces) {
      std::array<u64, kShapeColumns> starts{};
      std::ranges::transform(shapes, starts.begin(), &ByteWriter::size);
      write_piece(profile.modules[id], piece, shapes, numbers);
      shape.clear();
      for (size_t i = 0; i < kShapeColumns; i++) append_part(shape, shapes[i].bytes().subspan(starts[i]));
      fingerprints.write(hash64(shape.bytes()));
    }
  }
  return {pack_section(SectionKind::shapes, shapes), pack_section(SectionKind::counts, counts)};
}

CountsSection::CountsSection(const Container& file, size_t module_count) : fingerprints(module_count) {
  Columns columns = file.unpack(SectionKind::counts);
  auto [totals, hashes, values] = columns.next<3>();
  largest_count = totals.uleb();
  for (std::vector<u64>& module : fingerprints) {
    module.resize(read_below(totals, hashes.remaining() / sizeof(u64) + 1, file.name()));
    for (u64& fingerprint : module) fingerprint = hashes.read<u64>();
  }
  numbers = read_numbers(values.take(values.remaining()), file.name());
}

void read_checked_piece(const PieceOrigin& origin, u64 fingerprint, ShapeReaders& columns,
                        std::span<const u64>& numbers, Module& module, ByteWriter& shape) {
  ShapeReaders starts = columns;
  read_piece(origin, columns, numbers, module);
  shape.clear();
  for (size_t i = 0; i < kShapeColumns; i++) {
    append_part(shape, starts[i].take(columns[i].position() - starts[i].position()));
  }
  if (hash64(shape.bytes()) != fingerprint) fail_damaged(origin.file);
}

void read_code(const Container& file, Profile& profile) {
  const CountsSection counts(file, profile.modules.size());
  Columns shapes = file.unpack(SectionKind::shapes);
  ShapeReaders columns = shapes.next<kShapeColumns>();
  std::span<const u64> numbers = counts.numbers;
  ByteWriter shape;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    for (const u64 fingerprint : counts.fingerprints[id]) {
      read_checked_piece({file.name(), id, profile.modules.size()}, fingerprint, columns, numbers, profile.modules[id],
                         shape);
    }
  }
  if (!numbers.empty() || largest_count(profile) != counts.largest_count) fail_damaged(file.name());
}

}  // namespace tally::format
