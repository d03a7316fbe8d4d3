// Chooses the functions whose code the page holds, and reads their binaries and sources.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "binary/symbols/binary.h"
#include "binary/symbols/source_files.h"
#include "views/annotate/listing.h"
#include "views/html/function_list.h"
#include "views/html/page.h"

namespace tally::html {

class CodeCollector {
 public:
  struct Code {
    std::vector<std::pair<u32, std::string>> texts;  // by function; the page parses each when it is opened
    std::string left_out;                            // a sentence; empty if all the code is there
  };

  // `order` has the functions that have code of their own, the hottest first. The other arguments must outlive this.
  CodeCollector(const FunctionList& functions, std::vector<Frame> order, symbols::Binaries& binaries,
                const Options& options);

  void ask_for(Frame function) { asked_for_.insert(function); }

  // The functions that were asked for, and the hottest until `room` bytes are full. `counts` is the whole profile, or
  // one of its regions, which has the same modules.
  Code collect(const Profile& counts, size_t room);

  // Why collect() found no code in a module; else empty.
  const std::string& problem_of(ModuleId module) const { return problems_[module]; }
  // For the user: what to do about missing binaries, debug info and sources.
  std::vector<std::string> advice() const;
  size_t source_files() const { return sources_.count(); }

 private:
  bool has_binary(ModuleId module);
  std::optional<Json> code_of(const Profile& counts, const PartIndex& index, annotate::Lister& lister, Frame frame,
                              u64 total);

  const FunctionList& functions_;
  const Options& options_;
  std::vector<Frame> order_;
  std::set<Frame> asked_for_;
  symbols::Binaries& binaries_;
  symbols::SourceFiles sources_;
  std::vector<std::string> problems_;
};

}  // namespace tally::html
