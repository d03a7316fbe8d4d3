// What the views of `tally report` share. Each turns a profile into a table, hottest row first.
#pragma once

#include <functional>
#include <memory>

#include "profile/names/function_filter.h"
#include "views/report/report.h"
#include "views/report/table.h"

namespace tally::report {

// What a view works on. It outlives the view's table.
class Subject {
 public:
  // Fails if a pattern of --module or --function matches nothing.
  Subject(Profile loaded, const Request& asked, size_t row_limit);

  bool wants(ModuleId module) const { return module == kNoModule ? request.modules.empty() : modules_[module]; }
  // By --module and --function.
  bool wants(Frame function) const;

  // Cuts the stacks down to what ran under `patterns`, which `total` then measures. Does nothing with no patterns.
  void focus(const std::vector<std::string>& patterns);
  // Leaves weights only on the frames of wanted modules.
  void weigh_wanted_modules_only();

  Profile profile;
  const Request& request;
  size_t limit;              // of rows
  u64 total;                 // what shares are shares of
  FunctionFilter functions;  // of --function

 private:
  std::vector<bool> modules_;
};

struct View {
  table::Table table;
  size_t rows_left_out = 0;
  bool may_have_more = false;  // than rows_left_out says
  std::vector<std::string> advice;
  std::string hint;  // for people, below the table
};

// Sorts, and drops all but the first `limit`.
void keep_least(std::vector<std::pair<u64, size_t>>& keys, size_t limit);

// The rows of a table, for its columns to share.
template <typename Row>
class Rows {
 public:
  explicit Rows(std::vector<Row> rows) : rows_(std::make_shared<std::vector<Row>>(std::move(rows))) {}

  // Keeps the `limit` heaviest, heaviest first. Equal ones stay in the order that they have.
  template <typename Weight>
  Rows(std::vector<Row> rows, size_t limit, Weight weight) : Rows(std::vector<Row>()) {
    std::vector<std::pair<u64, size_t>> order(rows.size());
    for (size_t i = 0; i < rows.size(); i++) order[i] = {~std::invoke(weight, rows[i]), i};
    keep_least(order, limit);
    rows_->reserve(order.size());
    for (const auto& [key, index] : order) rows_->push_back(std::move(rows[index]));
    left_out_ = rows.size() - order.size();
  }

  // A function from a row's index to a member of the row, or to what a function makes of it.
  template <typename Get>
  auto operator[](const Get& get) const {
    return [rows = rows_, get](size_t row) { return std::invoke(get, (*rows)[row]); };
  }

  View view(std::vector<table::Column> columns) const { return {{std::move(columns), rows_->size()}, left_out_}; }

 private:
  std::shared_ptr<std::vector<Row>> rows_;
  size_t left_out_ = 0;
};

using CountOf = std::function<u64(size_t)>;
using FrameOf = std::function<Frame(size_t)>;

table::Column share_column(const Subject& subject, CountOf count);

// The JSON fields module, address, name and symbol, each after `prefix`.
void add_function_fields(std::vector<table::Column>& columns, const Subject& subject, const FrameOf& function,
                         const std::string& prefix = "");

// The text columns for a function's module and name.
table::Column module_column(const Subject& subject, FrameOf function);
table::Column name_column(const Subject& subject, FrameOf function, std::string heading);

View by_function(Subject& subject);
View by_module(Subject& subject);
View by_instruction(Subject& subject);
View by_branch(Subject& subject);
View by_line(Subject& subject);
View by_file(Subject& subject);
View by_thread(Subject& subject);
View by_callers(Subject& subject);
View by_callees(Subject& subject);
View top_down(Subject& subject);
View bottom_up(Subject& subject);

}  // namespace tally::report
