#include "binary/symbols/stated_lines.h"

#include <charconv>
#include <utility>

#include "profile/model/query.h"

namespace tally::symbols {
namespace {

// Views walk every address of a line, so a damaged profile must not make that endless.
constexpr u64 kMaxFunctionSize = 1 << 24;

}  // namespace

StatedLines::StatedLines(const Module& module, const SearchOptions& search) {
  const Function* current = nullptr;
  SourceLine at;
  for (const auto& [address, key, value] : module.attributes) {
    const Function* function = function_at(module, address);
    if (function == nullptr || (key != "file" && key != "line")) continue;
    if (std::exchange(current, function) != function) {
      functions_.push_back({function->symbol, function->symbol});
      at = {};
    }
    if (key == "file") {
      at.file = value.empty() ? "" : std::string_view(*paths_.insert(map_source_path(value, search)).first);
    } else {
      std::from_chars(value.data(), value.data() + value.size(), at.line);
    }
    SourceFunction& source = functions_.back();
    if (source.line == 0) source = {source.linkage_name, source.name, at.file, at.line};
    frames_.paint(address, function->address + std::min(function->size, kMaxFunctionSize), {&source, at});
  }
}

SourceFrame StatedLines::frame_at(u64 address) const {
  const SourceFrame* frame = frames_.find(address);
  return frame != nullptr ? *frame : SourceFrame{&no_function_};
}

void StatedLines::for_each_line(const std::function<void(const LineRange&)>& visit) const {
  for (const auto& [address, range] : frames_) visit({address, range.end, range.value.at});
}

}  // namespace tally::symbols
