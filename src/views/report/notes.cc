#include "views/report/notes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/support/text.h"
#include "profile/model/query.h"

namespace tally::report {
namespace {

bool was_called(const Profile& profile, const Gap& gap) {
  const Function* function = gap.module != kNoModule ? function_at(profile.modules[gap.module], gap.address) : nullptr;
  return function != nullptr && function->calls != 0;
}

}  // namespace

std::vector<std::string> gap_notes(const Profile& profile) {
  constexpr size_t kShownOfAKind = 3;
  std::map<std::tuple<GapKind, ModuleId, std::string_view>, std::vector<const Gap*>> groups;
  for (const Gap& gap : profile.gaps) {
    // Any generated code might enter the short functions of every library, so they share their notes.
    const ModuleId module = gap.kind == GapKind::missing_entries ? kNoModule : gap.module;
    const std::string_view detail = gap.kind == GapKind::missing_input ? std::string_view() : gap.detail;
    // A view that needs more than whole functions refuses such a profile, and the others lose nothing by it.
    if (gap.kind != GapKind::functions_only) groups[{gap.kind, module, detail}].push_back(&gap);
  }
  std::vector<std::string> notes;
  for (auto& [key, gaps] : groups) {
    size_t shown = std::min(gaps.size(), kShownOfAKind);
    if (gaps.front()->kind == GapKind::missing_entries) {
      // Every run with a JIT has some, and most are placeholders that nothing calls. One that ran is the best example.
      std::ranges::stable_partition(gaps, [&](const Gap* gap) { return was_called(profile, *gap); });
      shown = 1;
    }
    for (size_t i = 0; i < shown; i++) notes.push_back(describe(profile, *gaps[i]));
    if (gaps.size() > shown) {
      notes.back() +=
          fmt::format("; likewise at {} more, which `tally dump` lists", with_separators(gaps.size() - shown));
    }
  }
  for (std::string& note : missing_metric_notes(profile)) notes.push_back(std::move(note));
  if (has_ir(profile) && has_machine_code(profile)) {
    notes.emplace_back(
        "the profile holds instructions of both IR and machine code, so its totals mean nothing; see `--by module`");
  }
  return notes;
}

std::vector<std::string> missing_metric_notes(const Profile& profile) {
  std::map<u64, std::vector<std::string_view>> names;
  for (const Metric& metric : profile.metrics) {
    if (metric.runs_without > 0) names[metric.runs_without].push_back(metric.name);
  }
  std::vector<std::string> notes;
  notes.reserve(names.size());
  for (const auto& [runs, list] : names) {
    notes.push_back(fmt::format("{} of the {} runs did not record {}", with_separators(runs),
                                with_separators(profile.runs), fmt::join(list, ", ")));
  }
  return notes;
}

std::string describe_kind(const Metric& metric) {
  if (metric.kind == MetricKind::exact) return "";
  if (metric.kind == MetricKind::modelled) return "modelled";
  return fmt::format("sampled, {} sample{}", with_separators(metric.samples), metric.samples == 1 ? "" : "s");
}

}  // namespace tally::report
