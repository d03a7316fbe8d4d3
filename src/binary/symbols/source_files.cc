#include "binary/symbols/source_files.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/support/error.h"
#include "base/support/text.h"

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

}  // namespace

const SourceText& SourceFiles::read(std::string_view path, const Binary* binary) {
  if (const auto known = files_.find(path); known != files_.end()) return known->second.text;
  auto& [name, entry] = *files_.try_emplace(std::string(path)).first;
  entry.order = files_.size();
  if (binary != nullptr) entry.binary = base_name(binary->path());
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
  std::vector<std::string> lines;
  // Views ask for the hottest code first, so the first file stands for the others.
  const auto add = [&](auto is_meant, std::string_view before, std::string_view after) {
    const std::pair<const std::string, Entry>* first = nullptr;
    size_t count = 0;
    for (const auto& file : files_) {
      if (is_meant(file.second.text) && (count++ == 0 || file.second.order < first->second.order)) first = &file;
    }
    if (first == nullptr) return;
    const std::string& binary = first->second.binary;
    lines.push_back(fmt::format("{}{}{}{}{}", before, first->first,
                                binary.empty() || first->second.text.is_found ? "" : " of " + binary,
                                count > 1 ? fmt::format(" and {} more", count - 1) : "", after));
  };
  add([](const SourceText& text) { return !text.is_found; }, "cannot read ",
      "; say where sources are with --source-map OLD=NEW");
  add([](const SourceText& text) { return text.is_newer; }, "", " changed after the build, so lines may have moved");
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
