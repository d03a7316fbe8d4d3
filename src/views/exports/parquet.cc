// DuckDB turns JSON into Parquet. Text from the profile reaches it only as data, never within SQL.
//
// The JSON and the results pass through files that have no name, which DuckDB opens as /dev/fd/N. So nothing is left
// behind however the export ends, and DuckDB never sees a folder such as `job=7`, which it would take for a column.
#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>

#include "base/support/error.h"
#include "base/support/folders.h"
#include "base/support/greatest_first.h"
#include "base/support/process.h"
#include "base/support/temporary.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/inlined.h"
#include "profile/analysis/values.h"
#include "profile/model/enum_names.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/exports/writers.h"
#include "views/report/table.h"

namespace tally::exports {
namespace {

using table::Cell;

// Every row repeats the labels, and a sum of thousands of runs has thousands. Those past a limit are only in their own
// table.
constexpr size_t kMaxLabelsInRow = 64;
constexpr size_t kMaxLabelBytesInRow = 4096;

struct Field {
  std::string name;
  std::string sql_type;
  std::function<Cell(size_t row)> cell;
};

std::string find_duckdb() {
  const char* setting = std::getenv("TALLY_DUCKDB");
  const std::string name = setting != nullptr && *setting != '\0' ? setting : "duckdb";
  if (std::optional<std::string> path = find_program(name)) return *path;
  fail(
      "Parquet is written by DuckDB, and '{}' was not found; install it (conda-forge calls it duckdb-cli), "
      "or set TALLY_DUCKDB to its path",
      name);
}

Cell text_or_null(std::string_view text) { return text.empty() ? Cell() : std::string(text); }

// A file with no name, which programs that tally starts inherit.
class SharedFile {
 public:
  SharedFile() : file_(unnamed_temporary_file()) { fcntl(file_.get(), F_SETFD, 0); }

  std::string path() const { return fmt::format("/dev/fd/{}", file_.get()); }
  int descriptor() const { return file_.get(); }

 private:
  Descriptor file_;
};

// Rows for DuckDB to read.
class JsonTable {
 public:
  JsonTable(size_t rows, const std::vector<Field>& fields) {
    table::Table table{.rows = rows};
    for (const Field& field : fields) {
      table.columns.push_back({field.name, "", field.cell});
      types_ += fmt::format("{}'{}': '{}'", types_.empty() ? "" : ", ", field.name, field.sql_type);
    }
    OutputFile out(file_.path());
    table::write_json(table, out);
    out.commit();
  }

  std::string sql() const {
    return fmt::format("read_json('{}', format = 'array', columns = {{{}}})", file_.path(), types_);
  }

 private:
  SharedFile file_;
  std::string types_;
};

// Each key with its values joined by commas. The shortest are kept if not all fit.
std::map<std::string, std::string> labels_for_rows(const Profile& profile) {
  std::vector<Label> joined;
  for (const Label& label : profile.labels) {
    if (!joined.empty() && joined.back().key == label.key) {
      joined.back().value += "," + label.value;
    } else {
      joined.push_back(label);
    }
  }
  const auto size_of = [](const Label& label) { return label.key.size() + label.value.size(); };
  std::ranges::stable_sort(joined, {}, size_of);
  std::map<std::string, std::string> kept;
  size_t bytes = 0;
  for (const Label& label : joined) {
    bytes += size_of(label);
    if (kept.size() == kMaxLabelsInRow || bytes > kMaxLabelBytesInRow) {
      tell_user(fmt::format(
          "the labels are too many to repeat in each row, so some, such as '{}', are only in labels.parquet",
          label.key));
      break;
    }
    kept.emplace(label.key, label.value);
  }
  return kept;
}

JsonTable run_table(const Profile& profile) {
  std::vector<std::string> keys;
  std::vector<std::string> values;
  for (const auto& [key, value] : labels_for_rows(profile)) {
    keys.push_back(key);
    values.push_back(value);
  }
  return {1,
          {{"label_keys", "VARCHAR[]", [&](size_t) { return keys; }},
           {"label_values", "VARCHAR[]", [&](size_t) { return values; }},
           {"runs", "UBIGINT", [&](size_t) { return profile.runs; }}}};
}

class Converter {
 public:
  explicit Converter(const Profile& profile) : duckdb_(find_duckdb()), run_(run_table(profile)) {}

  // Adds the columns `labels` and `runs` to each row.
  MappedFile convert(size_t rows, const std::vector<Field>& fields) const {
    const JsonTable table(rows, fields);
    return parquet_of(fmt::format("SELECT t.*, map(r.label_keys, r.label_values) AS labels, r.runs FROM {} t, {} r",
                                  table.sql(), run_.sql()));
  }

  MappedFile parquet_of(const std::string& query) const {
    const SharedFile parquet;
    const std::string sql =
        fmt::format("SET temp_directory = ''; COPY ({}) TO '{}' (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)",
                    query, parquet.path());
    const ProgramResult result = run_program({duckdb_, "-init", "/dev/null", "-batch", "-bail", "-c", sql});
    if (!result.succeeded()) fail("{} could not write Parquet: {}", duckdb_, result.output.substr(0, 300));
    return {parquet.descriptor(), "DuckDB's output"};
  }

 private:
  std::string duckdb_;
  JsonTable run_;
};

MappedFile convert_labels(const Converter& converter, const Profile& profile) {
  const JsonTable table(profile.labels.size(),
                        {{"key", "VARCHAR", [&](size_t i) { return profile.labels[i].key; }},
                         {"value", "VARCHAR", [&](size_t i) { return profile.labels[i].value; }}});
  return converter.parquet_of("SELECT * FROM " + table.sql());
}

MappedFile convert_functions(const Converter& converter, const Request& request) {
  const Profile& profile = request.profile;
  const std::vector<Metric> metrics = metrics_of(profile);
  std::map<Frame, std::vector<FunctionTotal>> totals;  // for each metric
  for (size_t i = 0; i < metrics.size(); i++) {
    for (const FunctionTotal& total : function_totals(profile, metrics[i].name)) {
      if (request.wants(total.frame)) totals.try_emplace(total.frame, metrics.size()).first->second[i] = total;
    }
  }
  const auto index_of = [&](std::string_view name) {
    return std::ranges::find(metrics, name, &Metric::name) - metrics.begin();
  };
  std::vector<std::pair<Frame, std::vector<FunctionTotal>>> rows(totals.begin(), totals.end());
  sort_greatest_first(rows,
                      [chosen = index_of(request.options.metric)](const auto& row) { return row.second[chosen].self; });

  const std::vector<bool> exact = exact_modules(profile);
  const Estimates estimates(profile);
  const auto module = [&](size_t row) -> const Module& { return profile.modules[rows[row].first.module]; };
  const auto self = [&](i64 metric) { return [&, metric](size_t row) { return rows[row].second[metric].self; }; };
  const auto inclusive = [&](i64 metric) {
    return [&, metric](size_t row) { return has_stacks(profile) ? rows[row].second[metric].inclusive : Cell(); };
  };
  const auto is_inclusive_exact = [&](size_t row) {
    return has_stacks(profile) ? std::ranges::all_of(rows[row].second,
                                                     [&](const FunctionTotal& total) {
                                                       return total.is_inclusive_exact ||
                                                              metrics[&total - rows[row].second.data()].name == kCalls;
                                                     })
                               : Cell();
  };
  std::vector<Field> fields{
      {"module", "VARCHAR", [&](size_t i) { return module(i).path; }},
      {"build_id", "VARCHAR", [&](size_t i) { return text_or_null(module(i).build_id); }},
      {"address", "UBIGINT",
       [&](size_t i) { return is_only_inlined(profile, rows[i].first) ? Cell() : rows[i].first.address; }},
      {"name", "VARCHAR", [&](size_t i) { return frame_name(profile, rows[i].first); }},
      {"symbol", "VARCHAR", [&](size_t i) { return text_or_null(frame_symbol(profile, rows[i].first)); }},
      {"calls", "UBIGINT", self(index_of(kCalls))},
      {"instructions", "UBIGINT", self(index_of(kInstructions))},
      {"inclusive", "UBIGINT", inclusive(index_of(kInstructions))},
      {"exact", "BOOLEAN",
       [&](size_t i) -> bool { return exact[rows[i].first.module] && !estimates.has(rows[i].first, Estimate::self); }},
      {"inclusive_exact", "BOOLEAN", is_inclusive_exact}};
  for (const Metric& metric : profile.metrics) {
    fields.push_back({metric.name, "UBIGINT", self(index_of(metric.name))});
    fields.push_back({"inclusive_" + metric.name, "UBIGINT", inclusive(index_of(metric.name))});
  }
  return converter.convert(rows.size(), fields);
}

MappedFile convert_branches(const Converter& converter, const Request& request) {
  const Profile& profile = request.profile;
  struct Row : Edge {
    ModuleId module = kNoModule;
  };
  const std::vector<Module>& modules = profile.modules;
  std::vector<Row> rows;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!request.is_chosen[id] || has_gap(profile, GapKind::functions_only)) continue;
    for (const Edge& edge : modules[id].edges) {
      if (edge.kind != EdgeKind::fall_through) rows.push_back({edge, id});
    }
  }
  const auto name_at = [&](ModuleId module, u64 address) {
    const Function* function = function_at(modules[module], address);
    return function == nullptr ? Cell() : function_name(*function);
  };
  const std::vector<bool> exact = exact_modules(profile);
  return converter.convert(
      rows.size(), {{"module", "VARCHAR", [&](size_t i) { return modules[rows[i].module].path; }},
                    {"build_id", "VARCHAR", [&](size_t i) { return text_or_null(modules[rows[i].module].build_id); }},
                    {"from_function", "VARCHAR", [&](size_t i) { return name_at(rows[i].module, rows[i].from); }},
                    {"from_address", "UBIGINT", [&](size_t i) { return rows[i].from; }},
                    {"to_module", "VARCHAR", [&](size_t i) { return modules[rows[i].to_module].path; }},
                    {"to_function", "VARCHAR", [&](size_t i) { return name_at(rows[i].to_module, rows[i].to); }},
                    {"to_address", "UBIGINT", [&](size_t i) { return rows[i].to; }},
                    {"kind", "VARCHAR", [&](size_t i) { return std::string(word_for(rows[i].kind)); }},
                    {"indirect", "BOOLEAN", [&](size_t i) { return rows[i].indirect; }},
                    {"count", "UBIGINT", [&](size_t i) { return rows[i].count; }},
                    {"exact", "BOOLEAN", [&](size_t i) -> bool { return exact[rows[i].module]; }}});
}

}  // namespace

void write_parquet(const Request& request) {
  const Profile& profile = request.profile;
  const std::string& folder = request.path;
  if (folder == "-") fail("Parquet is a folder of tables, so it cannot go to stdout; name a folder with -o");
  const Converter converter(profile);
  const MappedFile functions = convert_functions(converter, request);
  const MappedFile branches = convert_branches(converter, request);
  const MappedFile labels = convert_labels(converter, profile);
  make_folders(folder);
  // No table replaces an old one until all are written.
  std::deque<OutputFile> files;
  files.emplace_back(folder + "/functions.parquet").write(functions.bytes());
  files.emplace_back(folder + "/branches.parquet").write(branches.bytes());
  files.emplace_back(folder + "/labels.parquet").write(labels.bytes());
  for (OutputFile& file : files) file.commit();
}

}  // namespace tally::exports
