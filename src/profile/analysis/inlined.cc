#include "profile/analysis/inlined.h"

#include <algorithm>
#include <array>

namespace tally {
namespace {

// In the order of Estimate. An attribute's value is the metric.
constexpr std::array<std::string_view, 6> kEstimateKeys = {"estimated_self",      "estimated_inclusive",
                                                           "estimated_arcs",      "estimated_callees",
                                                           "estimated_path_self", "estimated_path_inclusive"};

}  // namespace

const Attribute* find_inlined(const Profile& profile, Frame function) {
  if (function.module == kNoModule) return nullptr;
  const auto attributes =
      std::ranges::equal_range(profile.modules[function.module].attributes, function.address, {}, &Attribute::address);
  const auto found = std::ranges::find(attributes, kInlinedAttribute, &Attribute::key);
  return found == attributes.end() ? nullptr : &*found;
}

void mark_estimate(Module& module, u64 function, Estimate figure, std::string_view metric) {
  module.attributes.push_back({function, std::string(kEstimateKeys[static_cast<size_t>(figure)]), std::string(metric)});
}

Estimates::Estimates(const Profile& profile) {
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    for (const Attribute& attribute : profile.modules[id].attributes) {
      const auto* key = std::ranges::find(kEstimateKeys, attribute.key);
      if (key == kEstimateKeys.end()) continue;
      marks_.push_back({{id, attribute.address}, static_cast<Estimate>(key - kEstimateKeys.begin()), attribute.value});
    }
  }
}

bool Estimates::has(Frame function, Estimate figure, std::string_view metric) const {
  return std::ranges::any_of(std::ranges::equal_range(marks_, function, {}, &Mark::function), [&](const Mark& mark) {
    return mark.figure == figure && (metric.empty() || mark.metric == metric);
  });
}

}  // namespace tally
