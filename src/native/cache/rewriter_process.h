// Rewriting happens in a process of its own. The recorder goes on answering meanwhile, gets its memory back afterwards,
// and survives a fault in the rewriter. That process is tally's own program, started under another name.
#pragma once

#include <span>
#include <string>

#include "base/support/file.h"
#include "native/abi/graph.h"
#include "native/abi/style.h"

namespace tally::cache {

constexpr std::string_view kRewriterName = "tally-rewriter";

struct Task {
  std::string key;  // of the result in the store
  std::string content_hash;
  std::string name;
  abi::Style style;
  bool is_counted = true;  // else only the runtime is added
  std::vector<std::string> region_globs;
};

struct Outcome {
  enum Kind : u8 { done, refused, cache_failed, own_fault };

  Kind kind = done;
  std::string reason;
};

class RewriterProcess {
 public:
  // `original` may be negative if the store has the file. With frequencies the result replaces any earlier one.
  RewriterProcess(const Task& task, int original, std::span<const abi::BlockFrequency> frequencies = {});
  RewriterProcess(const RewriterProcess&) = delete;
  RewriterProcess& operator=(const RewriterProcess&) = delete;
  // Ends the process.
  ~RewriterProcess();

  // Readable once it is about to end.
  int descriptor() const { return output_.get(); }
  Outcome wait();

 private:
  pid_t pid_ = 0;
  Descriptor output_;
};

// Returns at once. The work is done at the lowest priority, and outlives tally.
void rewrite_in_background(const Task& task, std::span<const abi::BlockFrequency> frequencies);

// The main function of that process.
int run_rewriter(std::span<char*> arguments);

}  // namespace tally::cache
