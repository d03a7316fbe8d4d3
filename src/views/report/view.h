// What the views of `tally report` share. Each turns a profile into a table, hottest row first.
//
// A view lists the things that could be rows, fills in the values of each metric for all of them, and calls
// keep_hottest(). The columns for metrics then come from here, so that no view names one.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "views/report/context.h"

namespace tally::report {

using Columns = std::vector<table::Column>;

struct View {
  table::Table table;
  size_t rows_left_out = 0;
  bool may_have_more = false;  // than rows_left_out says
  std::vector<std::string> advice;
  std::vector<std::string> hints;  // lines for people, below the table
};

// One metric's values, by candidate row. A list is empty if the view has no such figure.
struct Values {
  std::vector<u64> self;
  std::vector<u64> inclusive;
  std::vector<bool> is_self_exact;       // empty if all are
  std::vector<bool> is_inclusive_exact;  // empty if all are
};

enum class Scope : u8 { self, inclusive };

// The values of every metric, and which candidates are the table's rows. Copies share them, so a column can hold one.
class MetricRows {
 public:
  MetricRows(const Context& context, size_t candidates);

  Values& values(size_t metric) const { return state_->values[metric]; }
  size_t candidate_at(size_t row) const { return state_->order[row]; }
  size_t size() const { return state_->order.size(); }

  // Keeps the wanted candidates that have the most of the chosen metric, up to the limit. Equal ones keep their order.
  // Until then, every candidate is a row.
  void keep_hottest(Scope scope, const std::function<bool(size_t)>& is_wanted) const;
  // Whether the candidate has a value of any metric.
  bool is_counted(size_t candidate) const;

  // A field named for the metric. It has a heading too if one is given.
  table::Column column(size_t metric, Scope scope, std::string heading = "") const;
  table::Column share_column(size_t metric, Scope scope) const;
  // Whether all of a row's figures of that scope are exact, sampling aside.
  std::function<bool(size_t)> is_exact(Scope scope) const;

  // The chosen metric with its share, and its inclusive value if there is one. Then add_prominent_columns().
  void add_main_columns(Columns& columns) const;
  // The other metrics that text shows, such as time beside instructions.
  void add_prominent_columns(Columns& columns, Scope scope) const;
  // The column of calls, unless that is the chosen metric and so is there already.
  void add_calls_column(Columns& columns) const;

  // Appends a field for each figure that `columns` lack.
  View view(Columns columns) const;

 private:
  struct State {
    std::vector<Values> values;
    std::vector<size_t> order;
    size_t left_out = 0;
  };

  const std::vector<u64>& list(size_t metric, Scope scope) const {
    return scope == Scope::self ? values(metric).self : values(metric).inclusive;
  }
  bool is_incidental(size_t metric) const;
  void keep_prominent(std::vector<size_t>& order, Scope scope) const;

  const Context* context_;
  std::shared_ptr<State> state_;
};

// MetricRows with what else a view knows of each candidate.
template <typename Row>
class Rows : public MetricRows {
 public:
  Rows(const Context& context, std::vector<Row> candidates)
      : MetricRows(context, candidates.size()),
        candidates_(std::make_shared<std::vector<Row>>(std::move(candidates))) {}

  const std::vector<Row>& candidates() const { return *candidates_; }

  // A function from a row's index to a member of the row, or to what a function makes of it.
  template <typename Get>
  auto operator[](const Get& get) const {
    return [rows = *this, get](size_t row) { return std::invoke(get, rows.candidates()[rows.candidate_at(row)]); };
  }

 private:
  std::shared_ptr<std::vector<Row>> candidates_;
};

// The caller of a thread's first function, of a signal handler, or of one that uncounted code called.
constexpr Frame kNoCaller{kNoModule, ~u64{0}};

using FrameOf = std::function<Frame(size_t)>;

// The JSON fields module, address, name and symbol, each after `prefix`.
void add_function_fields(Columns& columns, const Context& context, const FrameOf& function,
                         const std::string& prefix = "");

// For people: a function that ran only inlined says so.
std::string shown_name(const Profile& profile, Frame function);

// The text columns for a function's module and name.
table::Column module_column(const Context& context, FrameOf function);
table::Column name_column(const Context& context, FrameOf function, std::string heading);

// "main+0x1c", or just the address in a function with no name.
std::string place_name(const Module& module, u64 address);

// A metric that is known for whole functions only would seem to belong to their first instruction, so it is left out
// unless it was asked for.
std::vector<size_t> metrics_by_address(const Context& context);
void advise_if_per_function(const Context& context, View& view);

// node_values(), with nothing for the frames of modules that --module leaves out.
std::vector<u64> wanted_node_values(const Context& context, const Thread& thread, size_t metric);

View by_function(Context& context);
View by_module(Context& context);
View by_instruction(Context& context);
View by_branch(Context& context);
View by_line(Context& context);
View by_file(Context& context);
View by_coverage(Context& context);
View by_callers(Context& context);
View by_callees(Context& context);
View top_down(Context& context);
View bottom_up(Context& context);
View by_thread(Context& context);
View by_process(Context& context);
View by_region(Context& context);
View by_system_call(Context& context);

}  // namespace tally::report
