#include "views/coverage/coverage.h"

#include <algorithm>

#include "base/support/error.h"
#include "profile/names/names.h"
#include "views/coverage/module_walk.h"

namespace tally::coverage {
namespace {

using symbols::SourceFrame;
using symbols::SourceFunction;
using symbols::SourceLine;

// If only its debug info is installed, a system library would still bring in the compiler's headers that it inlines.
bool has_own_sources(const Module& module, const symbols::DebugInfo& debug_info, symbols::SourceFiles& sources) {
  return std::ranges::any_of(module.functions, [&](const tally::Function& function) {
    const std::vector<SourceFrame> frames = debug_info.frames_at(function.address);
    return !frames.empty() && sources.read(frames.back().at.source).line_count > 0;
  });
}

// `--gc-sections` removes the functions that nothing calls, which are the very ones that coverage should point out.
void add_dropped_code(const symbols::DebugInfo& debug_info, SourceSums& sums) {
  const symbols::DroppedCode dropped = debug_info.dropped_code();
  for (const SourceFunction* function : dropped.functions) {
    FileSum* file = sums.file_with(function->source, function->line);
    if (file == nullptr) continue;
    const auto kept = file->functions.lower_bound({function->line, 0, ""});
    if (kept != file->functions.end() && std::get<0>(kept->first) == function->line) continue;
    FunctionSum* sum = function->is_inlined_somewhere ? nullptr : sums.function(*function, "", {});
    if (sum != nullptr) sum->has_code = true;
  }
  for (const SourceLine& at : dropped.lines) {
    if (FileSum* file = sums.file_with(at.source, at.line)) file->dropped_lines.insert(at.line);
  }
}

void warn_of_folding(const symbols::Binary& binary, std::vector<std::string>& advice) {
  const std::vector<u64> folded = binary.debug_info().folded_functions();
  if (folded.empty()) return;
  const std::vector<std::string_view> names = binary.symbols().names_at(folded[0]);
  advice.push_back(
      fmt::format("the linker folded identical functions of {}, such as {} and {}, so one has the coverage of both; "
                  "link without --icf",
                  binary.path(), symbol_name(names[0], 0), symbol_name(names[1], 0)));
}

}  // namespace

Coverage measure(const Profile& profile, symbols::Binaries& binaries, const std::vector<bool>& is_chosen,
                 symbols::SourceFiles& sources) {
  Coverage coverage;
  SourceSums sums(sources);
  std::vector<const symbols::DebugInfo*> covered;
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    // A module that was not counted would seem never to have run.
    if (!is_chosen[id] || module.blocks.empty()) continue;
    const symbols::DebugInfo& debug_info = binaries.debug_info(id);
    if (debug_info.empty() || !has_own_sources(module, debug_info, sources)) continue;
    add_module(module, debug_info, binaries.find(id), sums);
    if (const symbols::Binary* binary = binaries.find(id)) warn_of_folding(*binary, coverage.advice);
    covered.push_back(&debug_info);
  }
  for (const symbols::DebugInfo* debug_info : covered) add_dropped_code(*debug_info, sums);
  coverage.files = sums.finish_all();
  std::ranges::move(sources.advice(), std::back_inserter(coverage.advice));
  return coverage;
}

Coverage measure_or_fail(const Profile& profile, symbols::Binaries& binaries, const std::vector<bool>& is_chosen) {
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    if (is_chosen[id] && module.is_program && !module.blocks.empty() && symbols::has_file(module)) binaries.require(id);
  }
  symbols::SourceFiles sources(symbols::SourceFiles::Need::line_counts);
  Coverage coverage = measure(profile, binaries, is_chosen, sources);
  if (!coverage.files.empty()) return coverage;
  std::vector<std::string> causes = binaries.advice();
  causes.insert(sources.has_rejected_text() ? causes.begin() : causes.end(), coverage.advice.begin(),
                coverage.advice.end());
  fail("there are no source lines to cover: {}", causes.empty() ? "no chosen module has a line table" : causes[0]);
}

}  // namespace tally::coverage
