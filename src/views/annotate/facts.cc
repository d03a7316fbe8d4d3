#include "views/annotate/facts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/support/greatest_first.h"
#include "base/support/phrases.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/values.h"
#include "profile/model/query.h"
#include "profile/names/names.h"
#include "views/report/notes.h"

namespace tally::annotate {
namespace {

// In the order of disasm::Category.
constexpr std::array kCategoryNames{"call", "return", "branch", "float and vector", "store", "load", "other"};

using Mix = std::array<u64, kCategoryNames.size()>;

std::string describe_mix(const Mix& mix, u64 total) {
  std::vector<std::pair<u64, const char*>> parts;
  for (size_t i = 0; i < mix.size(); i++) {
    if (mix[i] > 0) parts.emplace_back(mix[i], kCategoryNames[i]);
  }
  sort_greatest_first(parts, [](const auto& part) { return part.first; });
  std::string text;
  for (const auto& [count, name] : parts)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, share_text(count, total));
  return text;
}

std::string describe_address(const Listing& listing) {
  const std::string address = fmt::format("{:#x}", listing.function.address);
  const std::optional<u64> offset = listing.binary->elf().offset_of(listing.function.address);
  return offset && !listing.binary->is_image() ? fmt::format("{}, file offset {:#x}", address, *offset) : address;
}

// Aliases, and functions that the linker folded into this one.
std::string other_names(const Listing& listing) {
  constexpr size_t kMaxShown = 6;
  std::vector<std::string> names;
  for (const std::string_view symbol : listing.binary->symbols().names_at(listing.function.address)) {
    std::string name = symbol_name(symbol, 0);
    if (name != function_name(listing.function) && std::ranges::count(names, name) == 0)
      names.push_back(std::move(name));
    if (names.size() > kMaxShown) break;
  }
  if (names.size() > kMaxShown) names.back() = "...";
  return fmt::format("{}", fmt::join(names, ", "));
}

bool affects(const Gap& gap, const Listing& listing) {
  return spoils_counts(gap.kind) && (gap.module == kNoModule || gap.module == listing.module) &&
         (gap.address == 0 || gap.address - listing.function.address < listing.size);
}

}  // namespace

std::vector<Fact> header_facts(const Listing& listing, const Profile& profile, u64 total) {
  const Function& function = listing.function;
  std::vector<Fact> facts;
  if (!function.symbol.empty() && function.symbol != function_name(function))
    facts.push_back({"symbol", function.symbol});
  if (const std::string others = other_names(listing); !others.empty()) facts.push_back({"also named", others});
  facts.push_back({"module", profile.modules[listing.module].path});
  facts.push_back({"address", describe_address(listing)});
  if (!listing.rows.empty() && !listing.rows[0].frames.empty()) {
    const symbols::SourceFunction& source = *listing.rows[0].frames[0].function;
    if (!source.file.empty()) facts.push_back({"source", fmt::format("{}:{}", source.file, source.line)});
  }
  if (total > 0) {
    facts.push_back({"calls", with_separators(function.calls)});
    facts.push_back({"instructions", fmt::format("{} ({} of the profile)", with_separators(listing.instructions),
                                                 share_text(listing.instructions, total))});
  }
  for (const std::vector<MetricTotal>* totals : {&listing.metrics, &listing.function_metrics}) {
    for (const auto& [metric, value] : *totals) {
      const std::string kind = report::describe_kind(metric);
      facts.push_back({metric.name,
                       fmt::format("{} ({} of the profile{}{})", with_separators(value),
                                   share_text(value, total_of(profile, metric.name)), kind.empty() ? "" : "; ", kind)});
    }
  }
  for (const Gap& gap : profile.gaps) {
    if (affects(gap, listing)) facts.push_back({"not exact", describe(profile, gap)});
  }
  std::ranges::move(frame_facts(listing), std::back_inserter(facts));
  return facts;
}

std::vector<Fact> statistics(const Listing& listing) {
  Mix in_code{};
  Mix in_run{};
  u64 instructions = 0;
  u64 executed = 0;
  for (const Row& row : listing.rows) {
    if (row.block == kNoBlock) continue;
    instructions++;
    executed += row.count > 0 ? 1 : 0;
    in_code[static_cast<size_t>(row.instruction.category)]++;
    add_to(in_run[static_cast<size_t>(row.instruction.category)], row.count);
  }
  const auto loops = std::ranges::count_if(listing.blocks, &BasicBlock::is_loop_header);
  const auto blocks_run =
      std::ranges::count_if(listing.blocks, [](const BasicBlock& block) { return block.count > 0; });
  std::vector<Fact> facts{{"code size", fmt::format("{} bytes, {} instructions{}", with_separators(listing.size),
                                                    with_separators(instructions),
                                                    listing.has_stated_size ? "" : "; only what ran is known")},
                          {"blocks", fmt::format("{}, loop headers {}", with_separators(listing.blocks.size()), loops)},
                          {"mix in code", describe_mix(in_code, instructions)}};
  if (executed > 0) {
    facts.push_back({"mix as run", describe_mix(in_run, listing.instructions)});
  }
  if (executed > 0 && listing.has_stated_size) {
    facts.push_back(
        {"executed", fmt::format("{} of the instructions, {} of the blocks", share_text(executed, instructions),
                                 share_text(blocks_run, listing.blocks.size()))});
  }
  return facts;
}

}  // namespace tally::annotate
