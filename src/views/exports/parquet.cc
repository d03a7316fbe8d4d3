// DuckDB turns JSON into Parquet. Text from the profile reaches it only as data in files, never within SQL.
#include "views/exports/parquet.h"

#include <cstdlib>

#include "base/support/error.h"
#include "base/support/folders.h"
#include "base/support/process.h"
#include "base/support/temporary.h"
#include "profile/analysis/functions.h"
#include "profile/model/enum_names.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/table.h"

namespace tally::fleet {
namespace {

using table::Cell;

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

std::string sql_string(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) quoted.append(c == '\'' ? 2 : 1, c);
  return quoted + "'";
}

class Converter {
 public:
  explicit Converter(const Profile& profile) : duckdb_(find_duckdb()) {
    std::vector<std::string> keys;
    std::vector<std::string> values;
    for (const Label& label : profile.labels) {
      if (!keys.empty() && keys.back() == label.key) {
        values.back() += "," + label.value;
      } else {
        keys.push_back(label.key);
        values.push_back(label.value);
      }
    }
    run_ = stage("run", 1,
                 {{"label_keys", "VARCHAR[]", [&](size_t) { return keys; }},
                  {"label_values", "VARCHAR[]", [&](size_t) { return values; }},
                  {"runs", "UBIGINT", [&](size_t) { return profile.runs; }}});
  }

  MappedFile convert(const std::string& name, size_t rows, const std::vector<Field>& fields) const {
    const std::string path = fmt::format("{}/{}.parquet", scratch_.path(), name);
    const std::string sql = fmt::format(
        "COPY (SELECT t.*, map(r.label_keys, r.label_values) AS labels, r.runs FROM {} t, {} r) "
        "TO {} (FORMAT parquet, COMPRESSION zstd)",
        stage(name, rows, fields), run_, sql_string(path));
    const ProgramResult result = run_program({duckdb_, "-init", "/dev/null", "-batch", "-bail", "-c", sql});
    if (!result.succeeded()) fail("{} could not write Parquet: {}", duckdb_, result.output.substr(0, 300));
    return MappedFile(path);
  }

 private:
  // Writes rows as JSON, and returns the SQL that reads them.
  std::string stage(const std::string& name, size_t rows, const std::vector<Field>& fields) const {
    table::Table table{.rows = rows};
    std::string types;
    for (const Field& field : fields) {
      table.columns.push_back({field.name, "", field.cell});
      types += fmt::format("{}'{}': '{}'", types.empty() ? "" : ", ", field.name, field.sql_type);
    }
    OutputFile out(fmt::format("{}/{}.json", scratch_.path(), name));
    table::write_json(table, out);
    out.commit();
    return fmt::format("read_json({}, format = 'array', columns = {{{}}})", sql_string(out.path()), types);
  }

  std::string duckdb_;
  TemporaryFolder scratch_;
  std::string run_;
};

MappedFile convert_functions(const Converter& converter, const Profile& profile,
                             const std::function<bool(ModuleId)>& is_wanted) {
  std::vector<FunctionTotal> rows = function_totals(profile);
  std::erase_if(rows, [&](const FunctionTotal& row) { return !is_wanted(row.frame.module); });
  const std::vector<bool> exact = exact_modules(profile);
  return converter.convert(
      "functions", rows.size(),
      {{"module", "VARCHAR", [&](size_t i) { return profile.modules[rows[i].frame.module].path; }},
       {"build_id", "VARCHAR", [&](size_t i) { return text_or_null(profile.modules[rows[i].frame.module].build_id); }},
       {"address", "UBIGINT", [&](size_t i) { return rows[i].frame.address; }},
       {"name", "VARCHAR", [&](size_t i) { return frame_name(profile, rows[i].frame); }},
       {"symbol", "VARCHAR", [&](size_t i) { return text_or_null(frame_symbol(profile, rows[i].frame)); }},
       {"calls", "UBIGINT", [&](size_t i) { return rows[i].calls; }},
       {"instructions", "UBIGINT", [&](size_t i) { return rows[i].instructions; }},
       {"inclusive", "UBIGINT", [&](size_t i) { return has_stacks(profile) ? rows[i].inclusive : Cell(); }},
       {"exact", "BOOLEAN", [&](size_t i) -> bool { return exact[rows[i].frame.module]; }}});
}

MappedFile convert_branches(const Converter& converter, const Profile& profile,
                            const std::function<bool(ModuleId)>& is_wanted) {
  struct Row : Edge {
    ModuleId module = kNoModule;
  };
  const std::vector<Module>& modules = profile.modules;
  std::vector<Row> rows;
  for (ModuleId id = 0; id < modules.size(); id++) {
    if (!is_wanted(id)) continue;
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
      "branches", rows.size(),
      {{"module", "VARCHAR", [&](size_t i) { return modules[rows[i].module].path; }},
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

void write_parquet(const Profile& profile, const std::function<bool(ModuleId)>& is_wanted, const std::string& folder) {
  if (folder == "-") fail("Parquet is a folder of two tables, so it cannot go to stdout; name a folder with -o");
  const Converter converter(profile);
  make_folders(folder);
  OutputFile functions(folder + "/functions.parquet");
  OutputFile branches(folder + "/branches.parquet");
  functions.write(convert_functions(converter, profile, is_wanted).bytes());
  branches.write(convert_branches(converter, profile, is_wanted).bytes());
  functions.commit();
  branches.commit();
}

}  // namespace tally::fleet
