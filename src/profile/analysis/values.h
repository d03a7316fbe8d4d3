// The values of any metric in a normalized profile. With these a view can take a metric and name none.
//
// `metric` is a name from metrics_of(). For one that the profile lacks, every value is 0.
#pragma once

#include <string_view>
#include <vector>

#include "profile/model/metrics.h"
#include "profile/model/profile.h"

namespace tally {

// Instructions, calls, and then all that the profile lists, in the order in which views show them.
std::vector<Metric> metrics_of(const Profile& profile);

// Fails if the profile lacks the metric, and names the flag that records it. `file` is for that error.
Metric require_metric(const Profile& profile, std::string_view name, std::string_view file = "the profile");

// By address, with no zeros. If the metric is_per_function, the addresses are those of functions.
std::vector<Series::Row> address_values(const Module& module, std::string_view metric);

// For each of Module::functions, what it did itself.
std::vector<u64> function_values(const Module& module, std::string_view metric);

// For each node of the thread's tree, what it did itself.
std::vector<u64> node_values(const Thread& thread, std::string_view metric);

// For each of Profile::regions, all that ran in it.
std::vector<u64> region_values(const Profile& profile, std::string_view metric);

u64 total_of(const Module& module, std::string_view metric);
u64 total_of(const Thread& thread, std::string_view metric);
u64 total_of(const Profile& profile, std::string_view metric);

}  // namespace tally
