#include "profile/model/module_order.h"

#include <tuple>

#include "base/support/error.h"
#include "base/support/saturate.h"
#include "profile/model/metrics.h"
#include "profile/model/rows.h"

namespace tally {
namespace {

// Counts of IR blocks never mix with those of the machine code made from them.
std::tuple<bool, int, std::string_view, std::string_view> identity(const Module& module) {
  const bool is_ir = module.architecture == Architecture::llvm_ir;
  if (!module.build_id.empty()) return {is_ir, 0, module.build_id, module.code_hash};
  if (!module.content_hash.empty()) return {is_ir, 1, module.content_hash, ""};
  return {is_ir, 2, module.path, ""};
}

// Keeps the text that sorts first, but never an empty one, so that an unstripped copy names the functions of a stripped
// one.
void keep_least(std::string& kept, std::string& other) {
  if (!other.empty() && (kept.empty() || other < kept)) kept = std::move(other);
}

void normalize_functions(Module& module) {
  const auto less = [](const Function& a, const Function& b) { return a.address < b.address; };
  sort_and_fold(module.functions, less, [](Function& kept, Function& other) {
    kept.size = std::max(kept.size, other.size);
    keep_least(kept.symbol, other.symbol);
    add_to(kept.calls, other.calls);
  });
  const auto cover = [&](u64 address) {
    if (!module.functions.empty() && module.functions.front().address <= address) return;
    module.functions.insert(module.functions.begin(), {.address = address});
  };
  if (!module.blocks.empty()) cover(module.blocks.front().address);
  const auto first_place = [](const Series& series) { return series.rows.front().place; };
  if (!module.series.empty()) cover(first_place(*std::ranges::min_element(module.series, {}, first_place)));
}

// Puts the instruction lengths in the order of the blocks, and drops those that no block uses.
void pack_lengths(Module& module) {
  u64 total = 0;
  bool is_packed = true;
  for (const Block& block : module.blocks) {
    is_packed &= block.first_length == total;
    total += block.instructions;
  }
  if (is_packed) return module.instruction_lengths.resize(total);
  if (total > ~u32{0}) fail("{} has over 4 billion instructions in its blocks", module.path);
  std::vector<u8> packed(total);
  u32 next = 0;
  for (Block& block : module.blocks) {
    std::ranges::copy(module.lengths_of(block), packed.begin() + next);
    block.first_length = next;
    next += block.instructions;
  }
  module.instruction_lengths = std::move(packed);
}

void normalize_blocks(Module& module) {
  std::erase_if(module.blocks, [](const Block& block) { return block.count == 0 || block.instructions == 0; });
  // Lengths differ only if different code had one identity. Both blocks stay then, so that no count is lost.
  const auto less = [&](const Block& a, const Block& b) {
    if (a.address != b.address) return a.address < b.address;
    if (a.instructions != b.instructions) return a.instructions < b.instructions;
    return std::ranges::lexicographical_compare(module.lengths_of(a), module.lengths_of(b));
  };
  sort_and_fold(module.blocks, less, [](Block& kept, const Block& other) { add_to(kept.count, other.count); });
  pack_lengths(module);
}

void normalize_edges(Module& module) {
  std::erase_if(module.edges, [](const Edge& edge) { return edge.count == 0; });
  const auto less = [](const Edge& a, const Edge& b) {
    if (a.from != b.from) return a.from < b.from;
    return std::tie(a.to_module, a.to, a.kind, a.indirect) < std::tie(b.to_module, b.to, b.kind, b.indirect);
  };
  sort_and_fold(module.edges, less, [](Edge& kept, const Edge& other) { add_to(kept.count, other.count); });
}

}  // namespace

bool has_lesser_identity(const Module& a, const Module& b) { return identity(a) < identity(b); }

std::string identity_of(const Module& module) {
  const auto& [is_ir, kind, text, code_hash] = identity(module);
  return fmt::format("{:d}{}{} {}{}", is_ir, kind, text.size(), text, code_hash);
}

void absorb_module(Module& kept, Module& other) {
  if (!other.path.empty() && other.path != kept.path) kept.other_paths.push_back(std::max(kept.path, other.path));
  keep_least(kept.path, other.path);
  keep_least(kept.code_hash, other.code_hash);
  keep_least(kept.content_hash, other.content_hash);
  kept.architecture = std::max(kept.architecture, other.architecture);
  kept.is_program |= other.is_program;
  const size_t offset = kept.instruction_lengths.size();
  if (offset + other.instruction_lengths.size() > ~u32{0}) fail("{} has over 4 billion instructions", kept.path);
  for (Block& block : other.blocks) block.first_length += offset;
  move_rows(kept.functions, other.functions);
  move_rows(kept.blocks, other.blocks);
  move_rows(kept.instruction_lengths, other.instruction_lengths);
  move_rows(kept.edges, other.edges);
  move_rows(kept.attributes, other.attributes);
  move_rows(kept.series, other.series);
  move_rows(kept.other_paths, other.other_paths);
}

void normalize_blocks_and_edges(Module& module) {
  normalize_blocks(module);
  normalize_edges(module);
}

void normalize_module(Module& module) {
  normalize_blocks_and_edges(module);
  normalize_series(module.series);
  normalize_functions(module);
  std::erase_if(module.other_paths, [&](const std::string& path) { return path.empty() || path == module.path; });
  sort_as_set(module.other_paths);
  sort_as_set(module.attributes);
}

}  // namespace tally
