// Two runs or two builds, function by function. Addresses differ between builds, so functions are paired by name.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "binary/symbols/search.h"
#include "profile/model/metrics.h"
#include "views/diff/benchmarks.h"

namespace tally::diff {

// A value for each of Comparison::measures.
using Costs = std::vector<u64>;
// The first measures of every comparison.
enum : u8 { kInstructionsAt, kCallsAt, kTakenBranchesAt };

struct FunctionChange {
  std::string name;
  std::string module;  // where most of its instructions ran, in the new profile if it ran there
  Costs before;
  Costs after;
  std::string old_name;  // if it was renamed
  std::string remark;    // such as "no longer inlined"
};

struct Side {
  std::string file;
  Costs total;
  bool exact = true;
  Evidence gated;  // the total of the chosen metric
};

// One that vanished has no `after`, and a new one no `before`.
struct Benchmark {
  std::string name;
  std::optional<BenchmarkCost> before;
  std::optional<BenchmarkCost> after;
};

enum class Lines : u8 { none, if_possible, required };

struct Request {
  std::string metric{kInstructions};
  std::vector<std::string> focus;
  std::vector<std::string> each;
  bool each_region = false;
  std::string part;  // which part of the profiles these are, in words
  bool inlines = false;
  Lines lines = Lines::none;
  symbols::SearchOptions search;

  bool wants_benchmarks() const { return each_region || !each.empty(); }
};

// Taken branches come from edges, so they are no metric, and are not known after --focus or --thread.
constexpr std::string_view kTakenBranches = "taken_branches";

class LineComparison;

struct Comparison {
  Request request;
  std::vector<Metric> measures;  // the metrics that both sides have, with taken branches after calls
  size_t chosen = 0;
  bool has_taken_branches = true;
  Side before;
  Side after;
  std::vector<FunctionChange> functions;  // those that changed, the biggest change first
  std::vector<Benchmark> benchmarks;      // by name
  std::vector<std::string> mismatches;    // why the sides cannot be gated against each other
  std::vector<std::string> notes;
  std::vector<std::string> build_notes;   // the first of those, which name a change of compiler or flags
  std::shared_ptr<LineComparison> lines;  // null unless they were asked for and can be compared
};

Comparison compare(NamedProfile before, NamedProfile after, const Request& request);

}  // namespace tally::diff
