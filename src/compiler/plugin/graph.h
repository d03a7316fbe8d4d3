// What count mode and use mode must agree on: which functions are counted, the ids of their blocks, and the graph hash.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/Function.h>
#include <llvm/IR/InstrTypes.h>

#include "base/support/hash.h"

namespace tally::llvm_plugin {

// A naked function is all assembly, and added code would destroy its registers.
inline bool can_be_counted(const llvm::Function& function) {
  return !function.isDeclaration() && !function.hasFnAttribute(llvm::Attribute::Naked) &&
         !function.hasFnAttribute(llvm::Attribute::NoProfile);
}

inline llvm::CallBase* as_indirect_call(llvm::Instruction& instruction) {
  auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  return call != nullptr && call->isIndirectCall() ? call : nullptr;
}

inline std::string symbol_of(const llvm::Function& function) {
  return llvm::GlobalValue::dropLLVMManglingEscape(function.getName()).str();
}

using BlockIds = llvm::DenseMap<const llvm::BasicBlock*, u32>;

// Blocks are numbered in the order in which the front end wrote them.
inline BlockIds number_blocks(const llvm::Function& function) {
  BlockIds ids;
  for (const llvm::BasicBlock& block : function) ids.try_emplace(&block, ids.size());
  return ids;
}

// Only the shape of the graph is hashed, so a function keeps its counts when lines move or a constant changes.
inline u64 graph_hash(const llvm::Function& function, const BlockIds& ids) {
  ByteWriter graph;
  for (const llvm::BasicBlock& block : function) {
    graph.c_string(block.getTerminator()->getOpcodeName());
    graph.uleb(llvm::succ_size(&block));
    for (const llvm::BasicBlock* successor : llvm::successors(&block)) graph.uleb(ids.lookup(successor));
  }
  return hash64(graph.bytes());
}

}  // namespace tally::llvm_plugin
