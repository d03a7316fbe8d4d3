// Decides how each program and library of a recording runs: rewritten, or as it is, and why.
#pragma once

#include <string>
#include <vector>

#include "native/cache/rewritten_files.h"
#include "native/record/record.h"
#include "native/solve/collector.h"

namespace tally::record {

struct Prepared {
  std::string original;     // the real path
  std::string rewritten;    // empty if it runs as it is
  std::string interpreter;  // the real path of its loader
};

class Programs {
 public:
  // What runs uncounted is told to `collector`.
  Programs(const Options& options, cache::RewrittenFiles& files, solve::Collector& collector)
      : options_(options), files_(files), collector_(collector) {}

  Prepared prepare_program(int file);
  Prepared prepare_library(int file);
  void note_native(const std::string& path, const std::string& reason);

 private:
  cache::Rewritten rewrite(int file, const std::string& path, const std::string& interpreter);
  // Returns why the program must run natively, if it must.
  std::string prepare(int file, Prepared& program);

  const Options& options_;
  cache::RewrittenFiles& files_;
  solve::Collector& collector_;
};

}  // namespace tally::record
