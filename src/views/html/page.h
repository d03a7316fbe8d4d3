// One HTML file that needs no network and no server: the template in page/, with a profile's data in it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/disasm/disassembler.h"
#include "binary/symbols/search.h"
#include "views/diff/compare.h"

namespace tally::html {

struct Options {
  symbols::SearchOptions search;
  disasm::Syntax syntax = disasm::Syntax::intel;
  std::string metric;                       // which the page opens with
  std::string part;                         // which part of the profile this is, in words
  std::vector<std::string> part_arguments;  // the options that chose it
  bool inlines = false;
  bool no_source = false;
  std::optional<u64> top;              // how many functions get their code, or 0 for all; by default as many as fit
  std::vector<std::string> functions;  // globs of others that do
};

// `runs` is one profile, or an old and a new one. Returns advice for the user. The caller commits `output`.
std::vector<std::string> write_page(std::vector<diff::NamedProfile> runs, const Options& options, OutputFile& output);

}  // namespace tally::html
