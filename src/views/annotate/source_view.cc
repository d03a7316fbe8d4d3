#include "views/annotate/source_view.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/support/greatest_first.h"
#include "base/support/saturate.h"

namespace tally::annotate {
namespace {

constexpr u32 kContextLines = 3;

struct FileCounts {
  const symbols::SourceFile* source = nullptr;
  u64 own = 0;
  std::map<u32, LineView> lines;
};

std::map<std::string_view, FileCounts> count_lines(const Listing& listing) {
  std::map<std::string_view, FileCounts> files;
  for (const Row& row : listing.rows) {
    if (row.block == kNoBlock) continue;
    std::set<const LineView*> counted;  // an inlined recursion passes a line many times
    for (const symbols::SourceFrame& frame : row.frames) {
      if (frame.at.line == 0 || frame.at.file.empty()) continue;
      FileCounts& file = files[frame.at.file];
      file.source = frame.at.source;
      LineView& line = file.lines[frame.at.line];
      if (!std::exchange(line.has_code, true) && listing.line_costs != nullptr)
        line.with_calls = listing.line_costs->of_line({listing.module, listing.function.address}, frame.at);
      if (counted.insert(&line).second) {
        add_to(line.inclusive, row.count);
        line.values.resize(listing.metrics.size());
        for (size_t i = 0; i < row.values.size(); i++) add_to(line.values[i], row.values[i]);
      }
      if (&frame != &row.frames.back()) continue;
      add_to(line.own, row.count);
      add_to(file.own, row.count);
    }
  }
  const u64 start = listing.function.address;
  for (const symbols::Statement& statement : listing.binary->debug_info().statements(start, start + listing.size)) {
    const auto file = files.find(statement.at.file);
    if (file == files.end() || statement.at.line == 0) continue;
    LineView& line = file->second.lines[statement.at.line];
    line.is_optimised_away = !line.has_code;
  }
  return files;
}

std::vector<LineView> with_context(const std::map<u32, LineView>& counted, const symbols::SourceText& source) {
  std::map<u32, LineView> shown = counted;
  for (const auto& [number, line] : counted) {
    const u64 last = std::min<u64>(u64{number} + kContextLines, source.lines.size());
    for (u64 near = number - std::min(number - 1, kContextLines); near <= last; near++) shown.try_emplace(near);
  }
  std::vector<LineView> lines;
  for (auto& [number, line] : shown) {
    line.number = number;
    line.text = symbols::displayed_line(source.line(number));
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace

std::vector<FileView> view_source(const Listing& listing, symbols::SourceFiles& sources) {
  const std::map<std::string_view, FileCounts> files = count_lines(listing);
  std::vector<FileView> views;
  views.reserve(files.size());
  for (const auto& [path, file] : files) views.push_back({path, with_context(file.lines, sources.read(file.source))});
  const auto first = std::ranges::find_if(listing.rows, [](const Row& row) { return !row.frames.empty(); });
  sort_greatest_first(views, [&](const FileView& view) {
    return std::pair(view.path == first->frames[0].at.file, files.at(view.path).own);
  });
  return views;
}

}  // namespace tally::annotate
