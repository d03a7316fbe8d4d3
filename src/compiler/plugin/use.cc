// Use mode. It leaves the IR as LLVM's own profile loader would, so every later pass treats the counts as exact.
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/ProfDataUtils.h>
#include <llvm/ProfileData/ProfileCommon.h>

#include <algorithm>
#include <limits>

#include "base/support/error.h"
#include "compiler/ir/layout.h"
#include "compiler/plugin/graph.h"
#include "compiler/plugin/modes.h"
#include "compiler/plugin/profile_index.h"
#include "profile/names/demangle.h"

namespace tally::llvm_plugin {
namespace {

std::unique_ptr<llvm::ProfileSummary> summarize(const ProfileIndex& profile) {
  llvm::InstrProfSummaryBuilder builder(llvm::ProfileSummaryBuilder::DefaultCutoffs.vec());
  for (std::vector<u64>& counts : profile.counts_for_summary())
    builder.addRecord(llvm::InstrProfRecord(std::move(counts)));
  return builder.getSummary();
}

void set_branch_weights(llvm::Instruction& terminator, const ir::CountedBlock& counted, const BlockIds& ids) {
  if (terminator.getNumSuccessors() < 2 || counted.successors.empty()) return;
  // Cases of a switch that lead to one block share its count.
  llvm::SmallDenseMap<const llvm::BasicBlock*, u64> ways;
  for (const llvm::BasicBlock* successor : llvm::successors(&terminator)) ++ways[successor];
  u64 greatest = 0;
  for (const auto& [id, count] : counted.successors) greatest = std::max(greatest, count);
  const u64 scale = greatest / std::numeric_limits<u32>::max() + 1;

  llvm::SmallVector<u32> weights;
  for (const llvm::BasicBlock* successor : llvm::successors(&terminator)) {
    const auto edge = counted.successors.find(ids.lookup(successor));
    weights.push_back(edge == counted.successors.end() ? 0 : llvm::divideCeil(edge->second, ways[successor] * scale));
  }
  llvm::setBranchWeights(terminator, weights, /*IsExpected=*/false);
}

// LLVM checks the target before it takes a promoted call, so stale targets cost time but never change the result.
void set_call_targets(llvm::BasicBlock& block, const ir::CountedBlock& counted, const ProfileIndex& profile) {
  llvm::SmallVector<llvm::CallBase*> calls;
  for (llvm::Instruction& instruction : block) {
    if (llvm::CallBase* call = as_indirect_call(instruction)) calls.push_back(call);
  }
  if (calls.size() != counted.indirect_calls.size()) return;
  llvm::Module& module = *block.getModule();
  for (const auto& [call, counts] : llvm::zip(calls, counted.indirect_calls)) {
    std::map<u64, u64> by_name;
    u64 total = 0;
    for (const auto& [target, count] : counts.targets) {
      const std::string name = profile.target_name(target, module.getSourceFileName());
      if (!name.empty()) by_name[llvm::MD5Hash(name)] += count;
      total += count;
    }
    if (by_name.empty()) continue;
    std::vector<InstrProfValueData> targets;
    targets.reserve(by_name.size());
    for (const auto& [name, count] : by_name) targets.push_back({name, count});
    std::ranges::sort(targets, std::greater(), &InstrProfValueData::Count);
    constexpr u32 kMostTargets = 3;  // as many as LLVM promotes
    llvm::annotateValueSite(module, *call, targets, std::max(total, counts.count), llvm::IPVK_IndirectCallTarget,
                            kMostTargets);
  }
}

struct Thresholds {
  u64 hot;
  u64 cold;
};

void apply_counts(llvm::Function& function, const BlockIds& ids, const std::vector<ir::CountedBlock>& blocks,
                  Thresholds thresholds) {
  const u64 greatest = std::ranges::max_element(blocks, {}, &ir::CountedBlock::count)->count;
  // A forked child runs functions that it never entered, and with an entry count of 0 LLVM would take them as cold.
  const u64 entries = std::max<u64>(blocks[0].count, greatest > 0 ? 1 : 0);
  function.setEntryCount(entries);
  if (entries > 0 && entries >= thresholds.hot) {
    if (!function.hasFnAttribute(llvm::Attribute::NoInline)) function.addFnAttr(llvm::Attribute::InlineHint);
  } else if (greatest <= thresholds.cold && !function.hasFnAttribute(llvm::Attribute::Hot)) {
    function.addFnAttr(llvm::Attribute::Cold);
  }

  llvm::MDBuilder metadata(function.getContext());
  for (llvm::BasicBlock& block : function) {
    const ir::CountedBlock& counted = blocks[ids.lookup(&block)];
    set_branch_weights(*block.getTerminator(), counted, ids);
    // Computed gotos turn into loops with many headers, whose frequencies do not follow from the weights.
    if (block.hasAddressTaken()) {
      block.getTerminator()->setMetadata(llvm::LLVMContext::MD_irr_loop,
                                         metadata.createIrrLoopHeaderWeight(counted.count));
    }
  }
}

void warn_in_compiler(const llvm::Module& module, const std::string& text) {
  const std::string message = "tally: " + text;
  module.getContext().diagnose(
      llvm::DiagnosticInfoPGOProfile(module.getSourceFileName().c_str(), message, llvm::DS_Warning));
}

}  // namespace

void use_profile(llvm::Module& module, const std::string& path) {
  const ProfileIndex profile(path);
  const std::unique_ptr<llvm::ProfileSummary> summary = summarize(profile);
  module.setProfileSummary(summary->getMD(module.getContext()), llvm::ProfileSummary::PSK_Instr);
  const Thresholds thresholds{llvm::ProfileSummaryBuilder::getHotCountThreshold(summary->getDetailedSummary()),
                              llvm::ProfileSummaryBuilder::getColdCountThreshold(summary->getDetailedSummary())};

  bool has_own_functions = false;
  bool knows_any = false;
  for (llvm::Function& function : module) {
    if (!can_be_counted(function)) continue;
    const BlockIds ids = number_blocks(function);
    const Match match = profile.find({symbol_of(function), function.hasLocalLinkage() ? module.getSourceFileName() : "",
                                      graph_hash(function, ids), function.size()});
    has_own_functions |= !function.hasAvailableExternallyLinkage();
    knows_any |= match.is_known;
    if (!match.blocks.empty()) {
      apply_counts(function, ids, match.blocks, thresholds);
      for (llvm::BasicBlock& block : function) set_call_targets(block, match.blocks[ids.lookup(&block)], profile);
      // Link-time optimisation renames local functions, and must still find them as targets.
      llvm::createPGOFuncNameMetadata(function, llvm::getIRPGOFuncName(function));
    } else if (match.is_known) {
      warn_in_compiler(module, fmt::format("the control flow of '{}' has changed since {} was recorded, so it gets no "
                                           "counts; record again",
                                           demangle(symbol_of(function)), path));
    }
  }
  if (has_own_functions && !knows_any) {
    warn_in_compiler(module, path + " holds no function of this file; build it in count mode and run it");
  }
}

}  // namespace tally::llvm_plugin
