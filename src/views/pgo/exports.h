// Profiles for optimisers and linkers. Their consumers accept a useless profile in silence, so each export says on
// stderr what share of the run it carries, which build flags are missing, and what to run next.
#pragma once

#include <string>

#include "base/support/file.h"
#include "binary/symbols/search.h"
#include "profile/model/profile.h"

namespace tally::pgo {

struct ExportOptions {
  std::string module;  // --module GLOB; empty for the recorded command's own program
  symbols::SearchOptions search;
  bool call_graph = false;  // --call-graph: `order` writes lld's call-graph file in place of its list of symbols
};

// Each writes to `output`, and leaves commit() to the caller.
void export_bolt(const Profile& profile, const ExportOptions& options, OutputFile& output);
void export_llvm(const Profile& profile, const ExportOptions& options, OutputFile& output);
void export_gcc(const Profile& profile, const ExportOptions& options, OutputFile& output);
void export_order(const Profile& profile, const ExportOptions& options, OutputFile& output);

}  // namespace tally::pgo
