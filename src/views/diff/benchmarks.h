// What --each and --each-region compare: single functions or regions, each of which the gate judges on its own.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "views/diff/evidence.h"

namespace tally::diff {

struct BenchmarkCost {
  Evidence cost;
  u64 runs = 0;  // the calls of a function, or the count of a region
};

using BenchmarkCosts = std::map<std::string, BenchmarkCost>;

// The inclusive value of each function on the stacks that matches a glob, by the name that pairs it between builds.
// `missing` is what --focus may have lost already.
BenchmarkCosts function_benchmarks(const Profile& profile, const std::vector<std::string>& globs,
                                   const std::string& metric, const Doubts& doubts, u64 missing);

BenchmarkCosts region_benchmarks(const Profile& profile, const std::string& metric, const Doubts& doubts);

}  // namespace tally::diff
