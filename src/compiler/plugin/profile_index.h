// Finds the counts of a function that is being compiled.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/ir/unit.h"
#include "profile/analysis/ir_blocks.h"

namespace tally::llvm_plugin {

struct WantedFunction {
  std::string symbol;
  std::string unit;  // the source file for a local function, else empty
  u64 graph_hash = 0;
  size_t blocks = 0;
};

struct Match {
  bool is_known = false;                 // the profile has a function of this name
  std::vector<ir::CountedBlock> blocks;  // summed over its copies; empty if none has the same graph
};

class ProfileIndex {
 public:
  // Fails if the file is missing or damaged, or holds no counts of IR.
  explicit ProfileIndex(const std::string& path);
  ProfileIndex(const ProfileIndex&) = delete;
  ProfileIndex& operator=(const ProfileIndex&) = delete;

  Match find(const WantedFunction& wanted) const;

  // What LLVM calls the target of an indirect call while it compiles `unit`; empty if the profile does not say.
  std::string target_name(Frame target, const std::string& unit) const;

  // For each function, its entry count and then the counts of its other blocks.
  std::vector<std::vector<u64>> counts_for_summary() const;

 private:
  struct Copy {
    const Module* module;
    const Function* function;
    ir::FunctionIdentity identity;
  };

  std::vector<const Copy*> candidates(const WantedFunction& wanted) const;

  Profile profile_;
  std::unordered_map<std::string_view, std::vector<Copy>> copies_;  // by symbol
};

}  // namespace tally::llvm_plugin
