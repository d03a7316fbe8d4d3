// What the commands that read a profile share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/cli/command.h"
#include "binary/symbols/search.h"
#include "profile/model/metrics.h"
#include "tool/load/load.h"

namespace tally {

// Which part of a profile to show, and by which metric.
struct ViewOptions {
  std::string metric{kInstructions};
  std::vector<std::string> threads;
  std::vector<std::string> regions;
  std::vector<std::string> since;
  // If it is set, it gets each profile just before threads are chosen, while it still counts single instructions.
  std::function<void(Profile&)> prepare;

  // Such as "in thread worker, since a.tally"; empty for the whole profile.
  std::string describe_part() const;
};

// Appends --thread, --region and --since.
void add_part_options(std::vector<cli::Option>& options, ViewOptions& view);
// Appends those and --metric.
void add_view_options(std::vector<cli::Option>& options, ViewOptions& view);

struct LoadedView {
  std::string file;  // for messages
  Profile profile;
  Metric metric;
};

// Sums the files and folders (none means ./profile.tally), and applies the options. Afterwards the profile holds only
// the chosen part; see analysis/select.h for what --thread leaves of it.
LoadedView load_view(const std::vector<std::string>& files, const ViewOptions& view, SumOptions options = {});

// The same for one profile, or for two that are to be compared. Each --since goes to those of its own run.
std::vector<LoadedView> load_views(const std::vector<std::string>& files, const ViewOptions& view,
                                   SumOptions options = {});

// The same for a caller that finds and weighs the files itself.
LoadedView load_weighted_view(const std::vector<WeightedFile>& files, const ViewOptions& view, SumOptions options);

// Tells `search` which profiles are being read, so that it looks into those that are archives. None means
// ./profile.tally.
void search_in_inputs(symbols::SearchOptions& search, const std::vector<std::string>& files);

// Appends --search-dir and --source-map, which fill `search`.
void add_search_options(std::vector<cli::Option>& options, symbols::SearchOptions& search);

// --inlines
cli::Option inlines_option(bool& inlines);

// --syntax, whose value disasm::syntax_named() reads.
cli::Option syntax_option(std::string& syntax);

// Returns `path`, unless a view or an export written there would replace a profile or a program.
std::string checked_output(const std::string& path);

}  // namespace tally
