#include "profile/model/peaks.h"

#include <string_view>
#include <tuple>
#include <utility>

#include "base/support/saturate.h"
#include "profile/model/metrics.h"

namespace tally {
namespace {

// No valid name has this character.
std::string name_apart(const std::string& name) { return name + "'"; }

void rename_metric(Profile& profile, const std::string& from, const std::string& to) {
  for_each_series_list(profile, [&](std::vector<Series>& list) {
    for (Series& series : list) {
      if (series.metric == from) series.metric = to;
    }
    normalize_series(list);
  });
}

// The metric's total, and then each of its values with its place.
auto rank_of(const Profile& profile, const std::string& metric) {
  u64 total = 0;
  for (const Module& module : profile.modules) {
    for (const Series& series : module.series) add_to(total, series.metric == metric ? total_of(series) : 0);
  }
  std::vector<std::tuple<size_t, std::string_view, u64, u64>> values;
  size_t list_index = 0;
  for_each_series_list(profile, [&](const std::vector<Series>& list) {
    for (const Series& series : list) {
      if (series.metric != metric) continue;
      for (const Series::Row& row : series.rows)
        values.emplace_back(list_index, series.system_call, row.place, row.value);
    }
    list_index++;
  });
  return std::pair(total, std::move(values));
}

}  // namespace

std::vector<std::string> set_peaks_apart(Profile& other) {
  std::vector<std::string> peaks;
  for (const Metric& metric : other.metrics) {
    if (metric.is_peak) rename_metric(other, metric.name, name_apart(peaks.emplace_back(metric.name)));
  }
  return peaks;
}

void keep_greater_peaks(Profile& sum, const std::vector<std::string>& peaks) {
  for (const std::string& name : peaks) {
    const std::string loser = rank_of(sum, name) < rank_of(sum, name_apart(name)) ? name : name_apart(name);
    for_each_series_list(sum, [&](std::vector<Series>& list) {
      std::erase_if(list, [&](const Series& series) { return series.metric == loser; });
    });
    rename_metric(sum, name_apart(name), name);
  }
}

}  // namespace tally
