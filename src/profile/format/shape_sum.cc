// A file goes through three steps: its fingerprints are looked up, its new shapes are read, and its numbers are added.
// The middle one is most of the work and the only one that can fail, and it runs beside those of other files.
#include "profile/format/shape_sum.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "profile/format/code_sections.h"
#include "profile/format/named_sections.h"
#include "profile/model/module_order.h"

namespace tally::format {
namespace {

// A batch ends when its shapes take more memory than this. The part that grows with the largest file lets the shapes of
// a large program fit too.
constexpr size_t kMemory = 16 << 20;
constexpr size_t kMemoryPerFileByte = 32;

constexpr u64 kSymbolsBit = 1 << kSymbols;

std::string key_of(const std::vector<Module>& modules) {
  ByteWriter key;
  for (const Module& module : modules) {
    const std::string identity = identity_of(module);
    key.uleb(identity.size());
    key.append(to_bytes(identity));
  }
  return std::string(to_text(key.bytes()));
}

// Empties the tables, but keeps their memory for the next piece.
void clear_code(Module& module) {
  module.functions.clear();
  module.blocks.clear();
  module.instruction_lengths.clear();
  module.edges.clear();
}

}  // namespace

class ShapeSum::Input {
 public:
  struct Entry {
    ModuleId module;
    u64 fingerprint;
    Shape* shape = nullptr;
    bool is_new = false;
  };

  Input(const Container& file, size_t file_size, const std::vector<Module>& listed)
      : size(file_size), modules(listed), key(key_of(modules)), counts(file, modules.size()), file_(file) {
    for (ModuleId id = 0; id < modules.size(); id++) {
      for (const u64 fingerprint : counts.fingerprints[id]) pieces.push_back({id, fingerprint});
    }
  }

  // Gives every piece its shape, and checks that the shapes take all the numbers.
  void read_new_shapes(tbb::mutex& table_mutex) {
    std::span<const u64> numbers = counts.numbers;
    for (Entry& piece : pieces) {
      if (piece.shape == nullptr) read_shape(piece, numbers, table_mutex);
      if (piece.shape->sums.size() > numbers.size()) fail_damaged(file_.name());
      numbers = numbers.subspan(piece.shape->sums.size());
      symbols_passed_ += piece.shape->sizes[kSymbols];
    }
    if (!numbers.empty()) fail_damaged(file_.name());
  }

  size_t size;
  std::vector<Module> modules;
  std::string key;
  CountsSection counts;
  std::vector<Entry> pieces;
  std::shared_ptr<ProgramShapes> known;  // keeps its shapes alive, even if its batch ends meanwhile

 private:
  // Symbols are the slowest column to unpack, and a new shape mostly has the same ones as a known shape. So those are
  // tried first, and the fingerprint shows whether they were right.
  void read_shape(Entry& piece, std::span<const u64> numbers, tbb::mutex& table_mutex) {
    const ShapeReaders& columns = columns_at(piece);
    const Bytes functions = functions_part(columns);
    std::optional<ByteReader> guess;
    if (known) {
      const std::scoped_lock lock(table_mutex);
      guess = known->shapes[piece.module].symbols_for(functions);
    }
    try {
      if (guess) return read_with_symbols(piece, numbers, columns, *guess);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the file's own symbols decide
    }
    read_with_symbols(piece, numbers, columns, own_symbols());
  }

  void read_with_symbols(Entry& piece, std::span<const u64> numbers, ShapeReaders before, const ByteReader& symbols) {
    before[kSymbols] = symbols;
    ShapeReaders after = before;
    std::span<const u64> rest = numbers;
    clear_code(rows_);
    read_checked_piece({file_.name(), piece.module, modules.size()}, piece.fingerprint, after, rest, rows_, scratch_);
    piece.shape = &new_shapes_.emplace_back(piece.fingerprint, before, after, numbers.size() - rest.size());
    piece.is_new = true;
  }

  // The columns of shapes, apart from that of symbols, positioned at this piece.
  const ShapeReaders& columns_at(const Entry& piece) {
    if (!columns_) columns_ = section_.emplace(file_.unpack(SectionKind::shapes, kSymbolsBit)).next<kShapeColumns>();
    std::array<u64, kShapeColumns> passed{};
    for (; &pieces[pieces_passed_] != &piece; pieces_passed_++) {
      std::ranges::transform(passed, pieces[pieces_passed_].shape->sizes, passed.begin(), std::plus());
    }
    passed[kSymbols] = 0;
    for (size_t i = 0; i < kShapeColumns; i++) (*columns_)[i].take(passed[i]);
    return *columns_;
  }

  ByteReader own_symbols() {
    if (!symbols_)
      symbols_ =
          symbol_section_.emplace(file_.unpack(SectionKind::shapes, ~kSymbolsBit)).next<kShapeColumns>()[kSymbols];
    symbols_->seek(symbols_passed_);
    return *symbols_;
  }

  const Container& file_;
  std::optional<Columns> section_;
  std::optional<ShapeReaders> columns_;
  size_t pieces_passed_ = 0;  // in `columns_`
  std::optional<Columns> symbol_section_;
  std::optional<ByteReader> symbols_;
  u64 symbols_passed_ = 0;
  std::deque<Shape> new_shapes_;
  Module rows_;
  ByteWriter scratch_;
};

std::optional<Profile> ShapeSum::add(Bytes bytes, const std::string& name, u64 weight) {
  const Container file(bytes, name);
  for (const auto kind : {SectionKind::stacks, SectionKind::timeline, SectionKind::series, SectionKind::regions}) {
    if (!file.all(kind).empty()) return std::nullopt;
  }
  Profile rest;
  read_named_sections(file, rest);
  Input input(file, bytes.size(), rest.modules);
  // The numbers are added modulo 2^64, which gives the right counts only if no count itself overflows.
  const u64 largest = saturating_product(input.counts.largest_count, weight);
  if (!rest.threads.empty() || largest == kMaxCount) return std::nullopt;
  normalize_read_profile(rest, name);

  look_up(input);
  input.read_new_shapes(mutex_);
  emit(commit(input, weight, largest));
  return rest;
}

void ShapeSum::look_up(Input& input) {
  const std::scoped_lock lock(mutex_);
  const auto program = batch_.programs.find(input.key);
  if (program == batch_.programs.end()) return;
  input.known = program->second;
  for (Input::Entry& piece : input.pieces) piece.shape = input.known->shapes[piece.module].find(piece.fingerprint);
}

ShapeSum::Batch ShapeSum::commit(Input& input, u64 weight, u64 largest_count) {
  const std::scoped_lock lock(mutex_);
  largest_file_ = std::max(largest_file_, input.size);
  const bool is_full = saturating_sum(batch_.largest_sum, largest_count) == kMaxCount ||
                       batch_.memory > kMemory + kMemoryPerFileByte * largest_file_;
  Batch ended = is_full ? std::exchange(batch_, {}) : Batch();
  batch_.largest_sum += largest_count;

  std::shared_ptr<ProgramShapes>& program = batch_.programs[input.key];
  if (!program) {
    program = std::make_shared<ProgramShapes>();
    program->shapes.resize(input.modules.size());
    program->modules = std::move(input.modules);
    batch_.memory += program->modules.size() * 2 * sizeof(Module) + input.key.size();
  }
  const u64* number = input.counts.numbers.data();
  for (const Input::Entry& piece : input.pieces) {
    ModuleShapes& shapes = program->shapes[piece.module];
    Shape* shape = piece.is_new || program != input.known ? shapes.find(piece.fingerprint) : piece.shape;
    // Should two shapes share a fingerprint, the numbers of one must not be read as those of the other.
    if (shape == nullptr || shape->sums.size() != piece.shape->sums.size()) {
      shape = &shapes.add(*piece.shape);
      batch_.memory += sizeof(Shape) + shape->parts.size() + shape->sums.size() * sizeof(u64);
    }
    for (u64& sum : shape->sums) sum += *number++ * weight;
  }
  return ended;
}

void ShapeSum::emit(const Batch& batch) const {
  for (const auto& [key, program] : batch.programs) emit_(program->expand());
}

void ShapeSum::flush() { emit(std::exchange(batch_, {})); }

}  // namespace tally::format
