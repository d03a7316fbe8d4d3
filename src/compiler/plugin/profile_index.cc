#include "compiler/plugin/profile_index.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/file.h"
#include "compiler/ir/counter_file.h"
#include "profile/format/binary.h"
#include "profile/format/text.h"
#include "profile/model/query.h"

namespace tally::llvm_plugin {
namespace {

Profile load_profile(const std::string& path) {
  const MappedFile file(path);
  if (ir::is_counter_file(file.bytes())) return ir::read_counter_file(file.bytes(), path);
  return is_binary_profile(file.bytes()) ? decode_profile(file.bytes(), path)
                                         : parse_profile(to_text(file.bytes()), path);
}

// The two builds may run in different folders, so paths are compared from their ends. Returns 0 for
// different files, and more the longer the common end is.
size_t similarity(std::string_view left, std::string_view right) {
  if (left.empty() || right.empty()) return left == right ? 1 : 0;
  if (base_name(left) != base_name(right)) return 0;
  const size_t common = std::mismatch(left.rbegin(), left.rend(), right.rbegin(), right.rend()).first - left.rbegin();
  return left == right ? common + 1 : common;
}

void add_to(std::vector<ir::CountedBlock>& sum, const std::vector<ir::CountedBlock>& blocks) {
  sum.resize(blocks.size());
  for (size_t id = 0; id < blocks.size(); ++id) {
    sum[id].count += blocks[id].count;
    for (const auto& [successor, count] : blocks[id].successors) sum[id].successors[successor] += count;
    std::vector<ir::IndirectCall>& calls = sum[id].indirect_calls;
    calls.resize(std::max(calls.size(), blocks[id].indirect_calls.size()));
    for (auto total = calls.begin(); const ir::IndirectCall& call : blocks[id].indirect_calls) {
      for (const auto& [target, count] : call.targets) total->targets[target] += count;
      (total++)->count += call.count;
    }
  }
}

}  // namespace

ProfileIndex::ProfileIndex(const std::string& path) : profile_(load_profile(path)) {
  for (const Module& module : profile_.modules) {
    if (module.architecture != Architecture::llvm_ir) continue;
    for (const Function& function : module.functions) {
      copies_[function.symbol].push_back({&module, &function, ir::identity_of(module, function)});
    }
  }
  if (copies_.empty()) {
    fail("{} was not written by a build in count mode; give clang a recording through `tally export --format llvm`",
         path);
  }
}

// Local functions of one name are told apart by their source files.
std::vector<const ProfileIndex::Copy*> ProfileIndex::candidates(const WantedFunction& wanted) const {
  std::vector<const Copy*> best;
  const auto named = copies_.find(wanted.symbol);
  if (named == copies_.end()) return best;
  size_t best_similarity = 1;
  for (const Copy& copy : named->second) {
    const size_t score = similarity(copy.identity.unit, wanted.unit);
    if (score > best_similarity) best.clear();
    if (score >= best_similarity) best.push_back(&copy);
    best_similarity = std::max(best_similarity, score);
  }
  return best;
}

Match ProfileIndex::find(const WantedFunction& wanted) const {
  Match match;
  for (const Copy* copy : candidates(wanted)) {
    match.is_known = true;
    if (copy->identity.graph != ir::graph_text(wanted.graph_hash)) continue;
    const std::vector<ir::CountedBlock> blocks = ir::blocks_of(*copy->module, *copy->function);
    if (blocks.size() == wanted.blocks) add_to(match.blocks, blocks);
  }
  return match;
}

std::string ProfileIndex::target_name(Frame target, const std::string& unit) const {
  const Module& module = profile_.modules[target.module];
  const Function* function = function_starting_at(module, target.address);
  if (function == nullptr) return {};
  const std::string_view own_unit = ir::identity_of(module, *function).unit;
  if (own_unit.empty()) return function->symbol;
  const auto is_target = [&](const Copy* copy) { return copy->function == function; };
  return fmt::format("{};{}", std::ranges::any_of(candidates({function->symbol, unit}), is_target) ? unit : own_unit,
                     function->symbol);
}

std::vector<std::vector<u64>> ProfileIndex::counts_for_summary() const {
  std::vector<std::vector<u64>> all;
  for (const auto& [symbol, copies] : copies_) {
    for (const Copy& copy : copies) {
      std::vector<u64> counts;
      for (const ir::CountedBlock& block : ir::blocks_of(*copy.module, *copy.function)) counts.push_back(block.count);
      if (!counts.empty()) all.push_back(std::move(counts));
    }
  }
  return all;
}

}  // namespace tally::llvm_plugin
