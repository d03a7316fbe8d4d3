// What every writer of an export is given.
#pragma once

#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/symbols/binary.h"
#include "profile/model/profile.h"

namespace tally::exports {

struct Options {
  std::string module;  // a glob; empty for the format's default
  symbols::SearchOptions search;
  bool call_graph = false;
};

struct Request {
  const Profile& profile;
  const Options& options;
  std::vector<bool> is_chosen;  // for each module
  symbols::Binaries& binaries;
  const std::string& path;
  OutputFile* file;  // open at `path`, unless the format is a folder
};

}  // namespace tally::exports
