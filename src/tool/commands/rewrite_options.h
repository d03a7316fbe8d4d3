// The options that the commands which rewrite code have in common.
#pragma once

#include "base/cli/command.h"
#include "native/record/record.h"

namespace tally {

class StyleOptions {
 public:
  void add_to(std::vector<cli::Option>& options);
  void add_stacks_to(std::vector<cli::Option>& options);
  abi::Style style() const;

 private:
  abi::Style style_;
  std::string returns_ = "auto";
};

// For `record` and `stat`.
void add_native_options(record::Options& recording, std::vector<cli::Option>& options);

// For a recording under QEMU, where none of them has a meaning.
void refuse_native_options(const record::Options& recording);

}  // namespace tally
