// The metrics of the cache model. The stand-in for valgrind gets valgrind's own, finer events, in small letters.
#pragma once

#include "native/solve/catalog.h"

namespace tally::solve {

std::vector<Metric> model_metrics(bool is_stand_in);

// For one of abi::Account::Model.
std::string_view model_metric_name(u32 value, bool is_stand_in);

// Adds those that follow from the counts of instructions: reads, writes, branches and the cost. The profile's module
// ids are the catalog's.
void add_derived_model_metrics(Profile& profile, const Catalog& catalog, const abi::Settings& settings);

}  // namespace tally::solve
