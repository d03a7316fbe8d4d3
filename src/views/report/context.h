#pragma once

#include <string>
#include <vector>

#include "profile/names/function_filter.h"
#include "views/report/report.h"
#include "views/report/table.h"

namespace tally::report {

// A profile and the options with which a view is to show it. It outlives the view's table.
class Context {
 public:
  // Fails if a pattern of --module, --syscall or --per matches nothing.
  Context(Profile loaded, const Request& asked, size_t row_limit);

  bool wants(ModuleId module) const { return module == kNoModule ? request.modules.empty() : modules_[module]; }
  // By --module and --function.
  bool wants(Frame function) const;

  // Cuts the profile down to what ran under `patterns`, if there are any. Module ids may change.
  void focus(const std::vector<std::string>& patterns);

  // The index of one of `metrics`, or their number if it is absent.
  size_t index_of(std::string_view metric) const;
  bool is_in_text(size_t metric) const { return metric == chosen || is_prominent(metrics[metric]); }
  // Whether the output can have fields that text leaves out. A view may save itself the work for those otherwise.
  bool needs_every_field() const { return request.format != "text" || !request.sort.empty(); }

  table::Amount amount(size_t metric, u64 value, bool is_exact = true) const;

  Profile profile;
  const Request& request;
  size_t limit;              // of rows
  FunctionFilter functions;  // of --function
  std::vector<Metric> metrics;
  size_t chosen;                  // the index of --metric
  std::vector<u64> totals;        // of each metric: what its shares are shares of
  std::vector<u64> whole_totals;  // the same before --focus
  u64 per = 1;                    // the calls of --per

 private:
  void measure();

  std::vector<bool> modules_;
};

}  // namespace tally::report
