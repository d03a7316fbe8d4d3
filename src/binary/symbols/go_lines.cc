#include "binary/symbols/go_lines.h"

#include <algorithm>

namespace tally::symbols {

const GoLines::Decoded& GoLines::decode(const elf::GoFunction& function) const {
  const auto [entry, is_new] = decoded_.try_emplace(function.address);
  Decoded& decoded = entry->second;
  if (!is_new) return decoded;
  for (const elf::GoLine& line : table_.lines_of(function)) {
    if (line.file.empty()) continue;
    const SourceFile* source = shared_source(std::string(line.file));
    decoded.lines.push_back({line.address, line.end, {.file = source->path, .line = line.line, .source = source}});
  }
  const SourceLine first = decoded.lines.empty() ? SourceLine() : decoded.lines[0].at;
  decoded.function = {function.name, function.name, first.file, function.first_line, 0, first.source};
  decoded.function.entry = function.address;
  return decoded;
}

SourceFrame GoLines::frame_at(u64 address) const {
  const auto next = std::ranges::upper_bound(functions_, address, {}, &elf::GoFunction::address);
  if (next == functions_.begin()) return {};
  const Decoded& decoded = decode(next[-1]);
  const auto line = std::ranges::upper_bound(decoded.lines, address, {}, &LineRange::end);
  if (line == decoded.lines.end() || line->address > address) return {};
  return {&decoded.function, line->at};
}

std::vector<SourceFrame> GoLines::frames_at(u64 address) const {
  const SourceFrame frame = frame_at(address);
  return frame.function != nullptr ? std::vector{frame} : std::vector<SourceFrame>();
}

void GoLines::for_each_line(const std::function<void(const LineRange&)>& visit) const {
  for (const elf::GoFunction& function : functions_) std::ranges::for_each(decode(function).lines, visit);
}

}  // namespace tally::symbols
