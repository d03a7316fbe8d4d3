#include "views/annotate/metric_columns.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/support/phrases.h"
#include "base/support/text.h"

namespace tally::annotate {

MetricColumns::MetricColumns(const Listing& listing) : listing_(listing) {
  for (const MetricTotal& column : listing.metrics) {
    widths_.push_back(std::max(column.metric.name.size(), with_separators(column.total).size()) + 1);
  }
}

std::string MetricColumns::headings() const {
  std::string text;
  for (size_t i = 0; i < widths_.size(); i++)
    text += fmt::format(" {:>{}}", listing_.metrics[i].metric.name, widths_[i]);
  return text;
}

std::string MetricColumns::cells(std::span<const u64> values) const {
  std::string text;
  for (size_t i = 0; i < widths_.size(); i++) {
    text += fmt::format(" {:>{}}", i < values.size() && values[i] > 0 ? with_separators(values[i]) : "", widths_[i]);
  }
  return text;
}

std::string MetricColumns::share(u64 instructions, std::span<const u64> values) const {
  u64 part = instructions;
  u64 whole = listing_.instructions;
  if (const std::optional<size_t> chosen = listing_.chosen_metric) {
    part = *chosen < values.size() ? values[*chosen] : 0;
    whole = listing_.metrics[*chosen].total;
  }
  return part > 0 ? share_text(part, whole) : "";
}

}  // namespace tally::annotate
