#include "views/html/code_collector.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "base/support/error.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/counts.h"
#include "profile/model/query.h"
#include "views/annotate/ir_listing.h"
#include "views/html/code_data.h"
#include "views/html/limits.h"

namespace tally::html {

CodeCollector::CodeCollector(const FunctionList& functions, std::vector<Frame> order, symbols::Binaries& binaries,
                             const Options& options)
    : functions_(functions),
      options_(options),
      order_(std::move(order)),
      binaries_(binaries),
      sources_(options.no_source ? symbols::SourceFiles::Need::nothing : symbols::SourceFiles::Need::text),
      problems_(functions.profile().modules.size()) {}

CodeCollector::Code CodeCollector::collect(const Profile& counts, size_t room) {
  if (has_gap(counts, GapKind::functions_only)) {
    return {.left_out = "The page has no code, because a thread's counts are kept only for whole functions."};
  }
  std::vector<std::vector<u64>> instructions;
  std::ranges::transform(counts.modules, std::back_inserter(instructions), function_instructions);
  const auto instructions_of = [&](Frame frame) {
    const Module& module = counts.modules[frame.module];
    const Function* function = function_starting_at(module, frame.address);
    return function == nullptr ? 0 : instructions[frame.module][function - module.functions.data()];
  };
  std::vector<Frame> candidates;
  size_t ran = 0;
  for (const Frame frame : order_) {
    if (instructions_of(frame) == 0 || functions_.index_of(frame) == FunctionList::kAbsent) continue;
    ran++;
    const u64 top = options_.top.value_or(0);
    if (top == 0 || ran <= top || asked_for_.contains(frame)) candidates.push_back(frame);
  }

  const PartIndex index(functions_, counts);
  annotate::Lister lister(counts, binaries_, options_.syntax, options_.metric, {candidates.begin(), candidates.end()});
  const u64 total = instruction_total(counts);
  Code code;
  size_t bytes = 0;
  u64 covered = 0;
  for (const Frame frame : candidates) {
    if (!options_.top && bytes >= room && !asked_for_.contains(frame)) continue;
    std::optional<Json> data = code_of(counts, index, lister, frame, total);
    if (!data) continue;
    if (!data->contains("problem")) add_to(covered, instructions_of(frame));
    bytes += code.texts.emplace_back(functions_.index_of(frame), script_text(std::move(*data))).second.size();
  }
  if (covered < total) {
    code.left_out = fmt::format(
        "The page has the code of {} of {} functions, with {} of the instructions. Add others with --function GLOB or "
        "--top N.",
        with_separators(code.texts.size()), with_separators(ran), share_text(covered, total));
  }
  return code;
}

std::vector<std::string> CodeCollector::advice() const {
  std::vector<std::string> lines = binaries_.advice();
  std::ranges::move(sources_.advice(), std::back_inserter(lines));
  return lines;
}

bool CodeCollector::has_binary(ModuleId module) {
  try {
    if (problems_[module].empty()) binaries_.require(module);
  } catch (const Error& error) {
    problems_[module] = error.what();
  }
  return problems_[module].empty();
}

std::optional<Json> CodeCollector::code_of(const Profile& counts, const PartIndex& index, annotate::Lister& lister,
                                           Frame frame, u64 total) {
  const Module& module = counts.modules[frame.module];
  const Function& function = *function_starting_at(module, frame.address);
  if (module.architecture == Architecture::llvm_ir) {
    const std::string text = annotate::list_ir_function(module, function, binaries_.debug_info(frame.module), sources_);
    return Json::object({{"text", symbols::split_lines(text)}});
  }
  if (!has_binary(frame.module)) return std::nullopt;
  const annotate::Listing listing = lister.list(frame.module, function);
  if (listing.rows.size() > kMaxRowsOfOneFunction) {
    return Json::object(
        {{"problem", fmt::format("It has {} instructions, and the page takes {} at most",
                                 with_separators(listing.rows.size()), with_separators(kMaxRowsOfOneFunction))}});
  }
  return code_data(listing, counts, total, index, sources_);
}

}  // namespace tally::html
