// The options that the commands which rewrite code have in common.
#pragma once

#include "base/cli/command.h"
#include "native/record/cache_geometry.h"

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
class NativeOptions {
 public:
  // `with_stacks` adds the options that only a profile can show.
  void add_to(std::vector<cli::Option>& options, bool with_stacks);
  // Fails on options that do not go together.
  record::Options options() const;
  // For a recording under QEMU, where they have no meaning.
  void refuse() const;

  RecordingSettings& settings() { return options_.settings; }

 private:
  record::Options options_;
  StyleOptions style_;
  record::CacheShapes shapes_;
  bool tracks_heap_ = false;
  bool simulates_ = false;
};

}  // namespace tally
