#include "views/coverage/source_sums.h"

#include "base/support/file.h"
#include "profile/names/names.h"

namespace tally::coverage {

using symbols::SourceFile;
using symbols::SourceFunction;
using symbols::SourceLine;

FileSum* SourceSums::file_with(const SourceFile* source, u32 line) {
  if (source == nullptr || line - 1 >= sources_.read(source).line_count) return nullptr;
  FileSum*& file = by_stated_path_[source->path];
  if (file == nullptr) file = &files_[real_path(std::string(source->path))];
  return file;
}

LineSum* SourceSums::line(const SourceLine& at) {
  FileSum* file = file_with(at.source, at.line);
  return file != nullptr ? &file->lines[at.line] : nullptr;
}

FunctionSum* SourceSums::function(const SourceFunction& source, std::string_view symbol, const SourceLine& first) {
  const bool is_declared = source.line != 0 && source.source != nullptr;
  const u32 number = is_declared ? source.line : first.line;
  FileSum* file = file_with(is_declared ? source.source : first.source, number);
  const std::string_view name = source.linkage_name.empty() ? source_symbol(symbol) : source.linkage_name;
  if (file == nullptr || name.empty()) return nullptr;
  const bool is_mangled = source.linkage_name != source.name && !source.is_lambda();
  const std::string_view key = is_mangled ? without_variant(name) : source.is_lambda() ? source.name : name;
  FunctionSum& sum = file->functions[{number, is_mangled ? 0 : source.column, key}];
  if (sum.name.empty()) {
    sum.name = is_mangled || source.scoped_name.empty() ? name : source.scoped_name;
    sum.is_line_guessed = !is_declared && symbol.empty();
  }
  if (!source.is_lambda() && symbol.starts_with("_Z")) sum.name = is_mangled ? name : source_symbol(symbol);
  sum.is_inlined_somewhere |= source.is_inlined_somewhere;
  sum.has_inlined_copy_or_clone |= symbol.empty() || source_symbol(symbol) != symbol;
  return &sum;
}

std::vector<File> SourceSums::finish_all() {
  std::vector<File> files;
  for (auto& [path, sum] : files_) {
    File file = finish(path, sum);
    if (!file.lines.empty()) files.push_back(std::move(file));
  }
  return files;
}

// A constructor has one symbol where it is inlined and another where it is not, but one demangled name. A deleting
// destructor calls the plain one, so it stays apart.
std::string_view SourceSums::without_variant(std::string_view symbol) {
  const auto [entry, is_new] = demangled_.try_emplace(symbol);
  if (is_new) entry->second = symbol.ends_with("D0Ev") ? std::string(symbol) : symbol_name(symbol, 0);
  return entry->second;
}

}  // namespace tally::coverage
