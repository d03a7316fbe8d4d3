#include "binary/symbols/ir_lines.h"

#include <charconv>
#include <utility>

#include "profile/model/query.h"

namespace tally::symbols {
namespace {

// Views walk every address of a line, so a damaged profile must not make that endless.
constexpr u64 kMaxFunctionSize = 1 << 24;

}  // namespace

IrLines::IrLines(const Module& module, const SearchOptions& search)
    : DebugInfo({.search = search, .module = module_key(module)}) {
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
      at.source = value.empty() ? nullptr : shared_source(value);
      at.file = at.source != nullptr ? at.source->path : "";
    } else {
      std::from_chars(value.data(), value.data() + value.size(), at.line);
    }
    SourceFunction& source = functions_.back();
    if (source.line == 0) source = {source.linkage_name, source.name, at.file, at.line, 0, at.source};
    frames_.paint(address, function->address + std::min(function->size, kMaxFunctionSize), {&source, at});
  }
}

SourceFrame IrLines::frame_at(u64 address) const {
  const SourceFrame* frame = frames_.find(address);
  return frame != nullptr ? *frame : SourceFrame{&no_function_};
}

void IrLines::for_each_line(const std::function<void(const LineRange&)>& visit) const {
  for (const auto& [address, range] : frames_) visit({address, range.end, range.value.at});
}

}  // namespace tally::symbols
