#include "views/annotate/ir_listing.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/support/file.h"
#include "base/support/text.h"
#include "profile/analysis/ir_blocks.h"
#include "profile/names/names.h"

namespace tally::annotate {
namespace {

constexpr int kCountWidth = 15;

std::string successors_text(const ir::CountedBlock& block) {
  std::string text;
  for (const auto& [id, count] : block.successors) {
    text += fmt::format("{}block {} ({})", text.empty() ? " -> " : ", ", id, with_separators(count));
  }
  return text;
}

}  // namespace

std::string list_ir_function(const Module& module, const Function& function, const symbols::DebugInfo& lines,
                             symbols::SourceFiles& sources) {
  const std::vector<ir::CountedBlock> blocks = ir::blocks_of(module, function);
  std::string text = fmt::format("{} in {}: {} calls, {} blocks of LLVM IR\n", printable(function_name(function)),
                                 printable(module.path), with_separators(function.calls), blocks.size());
  for (size_t id = 0; id < blocks.size(); ++id) {
    const ir::CountedBlock& block = blocks[id];
    text += fmt::format("{:>{}}  block {}{}\n", with_separators(block.count), kCountWidth, id, successors_text(block));
    for (const auto& [file, line] : block.lines) {
      const std::string source =
          symbols::displayed_line(sources.read(lines.shared_source(std::string(file))).line(line));
      text += fmt::format("{:{}}    {}:{}{}{}\n", "", kCountWidth, printable(base_name(file)), line,
                          source.empty() ? "" : "  ", source);
    }
  }
  if (std::ranges::all_of(blocks, [](const ir::CountedBlock& block) { return block.lines.empty(); })) {
    text += fmt::format("{:{}}  (for source lines, compile with -g)\n", "", kCountWidth);
  }
  return text;
}

}  // namespace tally::annotate
