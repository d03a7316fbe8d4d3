#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/support/file.h"
#include "binary/symbols/binary.h"

namespace tally::symbols {

struct SourceText {
  bool is_found = false;
  bool is_newer = false;  // it was changed after the binary was built, so its lines may have moved
  std::vector<std::string_view> lines;

  // Empty past the end. Lines count from 1.
  std::string_view line(u32 number) const { return number - 1 < lines.size() ? lines[number - 1] : std::string_view(); }
};

// Reads each source file once: from its path or from debuginfod.
class SourceFiles {
 public:
  const SourceText& read(std::string_view path, const Binary& binary) { return read(path, &binary); }

  // Never asks debuginfod.
  const SourceText& read_local(std::string_view path) { return read(path, nullptr); }

  // For the user: what to do about files that were missing or newer.
  std::vector<std::string> advice() const;

 private:
  struct Entry {
    MappedFile content;
    SourceText text;
    size_t order = 0;
    std::string binary;  // the name of the first that asked for it
  };

  const SourceText& read(std::string_view path, const Binary* binary);

  std::map<std::string, Entry, std::less<>> files_;
};

// Without their LF or CRLF.
std::vector<std::string_view> split_lines(std::string_view text);

// A source line that is safe to show: tabs become spaces, and a very long line is cut.
std::string displayed_line(std::string_view line);

}  // namespace tally::symbols
