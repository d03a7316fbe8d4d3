#pragma once

#include <string>
#include <string_view>

#include "base/support/bytes.h"

namespace tally {

// 1234567 as "1,234,567".
std::string with_separators(u64 value);

// 1536 as "1.5 KiB".
std::string human_size(u64 bytes);

// Parses "4096", "64K", "512M" or "2G" (powers of 1024). Fails on anything else.
u64 parse_size(std::string_view text);

std::string to_hex(Bytes bytes);

// Text that is safe on a terminal: control characters and broken UTF-8 become \xNN.
std::string printable(std::string_view text);

// One word for a POSIX shell.
std::string shell_quote(std::string_view word);

// Shell-style matching with *, ? and [...]. A name always matches itself, even where it holds those characters.
bool glob_matches(const std::string& pattern, const std::string& name);

// Matches a pattern against a whole path or its last part.
bool path_matches(const std::string& pattern, const std::string& path);

}  // namespace tally
