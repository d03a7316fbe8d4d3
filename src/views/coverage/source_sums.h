#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "binary/symbols/source_files.h"
#include "views/coverage/file_sum.h"

namespace tally::coverage {

// Leads from the positions in any module's debug info to the sums of the files, lines and functions there.
class SourceSums {
 public:
  explicit SourceSums(symbols::SourceFiles& sources) : sources_(sources) {}

  // These return null unless the file can be read and has the line. genhtml stops at a missing file, and counts a line
  // past the end as covered.
  FileSum* file_with(const symbols::SourceFile* source, u32 line);
  LineSum* line(const symbols::SourceLine& at);
  // `symbol` is that of a standalone copy, and empty for an inlined one. `first` is the copy's first line, which stands
  // in if the debug info does not say where the function is declared.
  FunctionSum* function(const symbols::SourceFunction& source, std::string_view symbol,
                        const symbols::SourceLine& first);

  std::vector<File> finish_all();

 private:
  std::string_view without_variant(std::string_view symbol);

  symbols::SourceFiles& sources_;
  std::unordered_map<std::string_view, std::string> demangled_;
  std::map<std::string, FileSum> files_;
  std::unordered_map<std::string_view, FileSum*> by_stated_path_;
};

}  // namespace tally::coverage
