// The writers of the formats, and what each is given.
#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/symbols/binary.h"
#include "profile/model/profile.h"

namespace tally::exports {

struct Options {
  std::string module;  // a glob; empty for the format's default
  std::string metric;  // a format that holds all metrics makes this its default one
  symbols::SearchOptions search;
  bool call_graph = false;
  bool inlines = false;
};

struct Request {
  const Profile& profile;
  const Options& options;
  std::vector<bool> is_chosen;  // for each module
  symbols::Binaries& binaries;
  const std::string& path;
  OutputFile* file;  // open at `path`, unless the format is a folder

  // A placeholder may stand for frames of any module, so it is wanted only if all are.
  bool wants(Frame frame) const { return frame.module == kNoModule ? options.module.empty() : is_chosen[frame.module]; }
};

void write_callgrind(const Request& request);
void write_collapsed(const Request& request);
void write_lcov(const Request& request);
// Runs DuckDB: $TALLY_DUCKDB, or else `duckdb` on $PATH.
void write_parquet(const Request& request);
void write_perfetto(const Request& request);
void write_pprof(const Request& request);

}  // namespace tally::exports
