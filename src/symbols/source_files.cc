#include "symbols/source_files.h"

#include <sys/stat.h>

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tally::symbols {
namespace {

constexpr i64 kMaxSourceSize = i64{256} << 20;
constexpr size_t kMaxLineLength = 400;
constexpr size_t kTabWidth = 8;

// Debug info may name any path, such as a pipe or a file of /proc, which states no size.
bool is_source_file(const std::string& path, struct stat& status) {
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
         status.st_size <= kMaxSourceSize;
}

std::string and_others(const std::vector<std::string_view>& paths) {
  return paths.size() == 1 ? std::string(paths[0]) : fmt::format("{} and {} more", paths[0], paths.size() - 1);
}

}  // namespace

const SourceText& SourceFiles::read(std::string_view path, const Binary* binary) {
  if (const auto known = files_.find(path); known != files_.end()) return known->second.text;
  auto& [name, entry] = *files_.try_emplace(std::string(path)).first;
  struct stat source{};
  struct stat built{};
  std::optional<std::string> found = name;
  if (is_source_file(name, source)) {
    entry.text.is_newer =
        binary != nullptr && stat(binary->elf().name().c_str(), &built) == 0 && source.st_mtime > built.st_mtime;
  } else {
    found = binary != nullptr ? fetch_source(binary->elf().build_id(), name) : std::nullopt;
    if (!found || !is_source_file(*found, source)) return entry.text;
  }
  try {
    entry.content = MappedFile(*found);
    entry.text.lines = split_lines(to_text(entry.content.bytes()));
    entry.text.is_found = true;
  } catch (const Error&) {
    entry.text = {};  // advice() names it
  }
  return entry.text;
}

std::vector<std::string> SourceFiles::advice() const {
  std::vector<std::string_view> missing;
  std::vector<std::string_view> newer;
  for (const auto& [path, entry] : files_) {
    if (!entry.text.is_found) missing.push_back(path);
    if (entry.text.is_newer) newer.push_back(path);
  }
  std::vector<std::string> lines;
  if (!missing.empty()) {
    lines.push_back(
        fmt::format("cannot read {}; say where sources are with --source-map OLD=NEW", and_others(missing)));
  }
  if (!newer.empty())
    lines.push_back(fmt::format("{} changed after the build, so lines may have moved", and_others(newer)));
  return lines;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    lines.push_back(text.substr(0, end > 0 && text[end - 1] == '\r' ? end - 1 : end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string displayed_line(std::string_view line) {
  std::string expanded;
  for (const char c : line.substr(0, kMaxLineLength)) {
    if (c == '\t') {
      expanded.append(kTabWidth - expanded.size() % kTabWidth, ' ');
    } else if (c != '\f') {
      expanded += c;
    }
  }
  return printable(expanded) + (line.size() > kMaxLineLength ? "..." : "");
}

}  // namespace tally::symbols
