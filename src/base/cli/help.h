// The text of --help, and the pieces of it that the man page and the completions share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/cli/command.h"

namespace tally::cli {

constexpr std::string_view kPurpose = "count every instruction, branch and call of a program as shipped";

std::string joined(const std::vector<std::string>& words, std::string_view separator);

bool is_positional(const Option& option);
bool takes_value(const Option& option);
bool is_repeatable(const Option& option);

// "-o" and "--output".
std::vector<std::string> spellings(const Option& option);

// "--top N", or just `name` for a flag.
std::string with_value(const std::string& name, const Option& option);
// "-o, --output OUT" or "FILE".
std::string label(const Option& option);

// The option's help, with its choices unless it or the command's description names them all.
std::string explanation(const Command& command, const Option& option);

// The description in pieces: prose, which may be filled, and indented lines, which are the rows of a table.
std::vector<std::string> passages(const Command& command);

// "tally merge [OPTIONS] -o OUT [FILE_OR_DIR...]".
std::string synopsis(const Command& command);

std::string command_help(const Command& command);
std::string overview(const std::vector<Command>& commands);

}  // namespace tally::cli
