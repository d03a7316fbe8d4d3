// What the commands that show a profile share.
#pragma once

#include <string>
#include <vector>

#include "base/cli/command.h"
#include "binary/symbols/search.h"

namespace tally {

// Appends --search-dir and --source-map, which fill `search`.
void add_search_options(std::vector<cli::Option>& options, symbols::SearchOptions& search);

// --syntax, whose value disasm::syntax_named() reads.
cli::Option syntax_option(std::string& syntax);

// Returns `path`, unless a view or an export written there would replace a profile.
std::string checked_output(const std::string& path);

}  // namespace tally
