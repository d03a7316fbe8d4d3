#include "tool/optimize/built_files.h"

#include <algorithm>
#include <filesystem>

#include "base/support/error.h"

namespace tally::optimize {
namespace {

void write_program(const std::string& path, Bytes content) {
  OutputFile file(path, 0777, OutputFile::Inputs::may_be_replaced);
  file.write(content);
  file.commit();
}

}  // namespace

BuiltFiles::BuiltFiles(const Paths& paths) {
  for (const std::string& path : paths) {
    saved_.emplace(path,
                   Saved{fmt::format("{}/{}", folder_.path(), saved_.size()), std::filesystem::last_write_time(path)});
    replace_copy(path, MappedFile(path).bytes());
  }
}

std::string BuiltFiles::copy_of(const std::string& path) const { return saved_.at(path).copy; }

void BuiltFiles::replace_copy(const std::string& path, Bytes content) { write_program(copy_of(path), content); }

bool BuiltFiles::is_changed(const std::string& path) const {
  return !std::filesystem::exists(path) ||
         !std::ranges::equal(MappedFile(path).bytes(), MappedFile(copy_of(path)).bytes());
}

Paths BuiltFiles::changed() const {
  Paths paths;
  for (const auto& [path, saved] : saved_) {
    if (is_changed(path)) paths.insert(path);
  }
  return paths;
}

Paths BuiltFiles::written_since() const {
  Paths paths;
  for (const auto& [path, saved] : saved_) {
    if (!std::filesystem::exists(path)) continue;
    if (std::filesystem::last_write_time(path) != saved.written || is_changed(path)) paths.insert(path);
  }
  return paths;
}

void BuiltFiles::put_back(const Paths& paths) const {
  for (const std::string& path : paths) {
    if (is_changed(path)) write_program(path, MappedFile(copy_of(path)).bytes());
  }
}

}  // namespace tally::optimize
