#include "views/html/function_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/support/greatest_first.h"
#include "profile/analysis/functions.h"
#include "profile/analysis/inlined.h"
#include "profile/analysis/values.h"
#include "profile/model/module_order.h"
#include "profile/model/query.h"
#include "profile/names/abridge.h"
#include "profile/names/names.h"
#include "views/html/limits.h"

namespace tally::html {
namespace {

constexpr size_t kBriefNameLength = 80;

// A function that only calls hot code, as `main` does, is worth a look too, though less so than the hot code.
constexpr double kWeightOfInclusive = 0.01;

// For each function, its greatest share of any metric.
std::map<Frame, double> greatest_shares(const Profile& profile, std::string_view first_metric) {
  std::map<Frame, double> shares;
  const StackExactness exactness(profile);
  for (const Metric& metric : metrics_of(profile)) {
    const auto total = static_cast<double>(total_of(profile, metric.name));
    if (total == 0 || (metric.name == kCalls && first_metric != kCalls)) continue;
    for (const FunctionTotal& row : function_totals(profile, metric.name, exactness)) {
      const double weight =
          std::max(static_cast<double>(row.self), kWeightOfInclusive * static_cast<double>(row.inclusive));
      shares[row.frame] = std::max(shares[row.frame], weight / total);
    }
  }
  // Code that ran uncounted has frames, but no value.
  std::vector<bool> is_counted;
  is_counted.reserve(profile.modules.size());
  for (const Module& module : profile.modules) is_counted.push_back(!module.blocks.empty());
  for (const Thread& thread : profile.threads) {
    for (const StackNode& node : thread.stacks) {
      if (node.frame.module != kNoModule && !is_counted[node.frame.module]) shares.try_emplace(node.frame);
    }
  }
  return shares;
}

bool is_placeholder(const Profile& profile, ModuleId module) { return profile.modules[module].path == kFoldedModule; }

}  // namespace

std::vector<Frame> hottest_first(const Profile& profile, std::string_view metric) {
  std::vector<Frame> frames;
  const std::map<Frame, double> shares = greatest_shares(profile, metric);
  for (const auto& [frame, share] : shares) {
    if (!is_placeholder(profile, frame.module)) frames.push_back(frame);
  }
  sort_greatest_first(frames, [&](Frame frame) { return shares.at(frame); });
  return frames;
}

FunctionList::FunctionList(const Profile& profile, std::string_view metric)
    : profile_(profile), frames_(hottest_first(profile, metric)) {
  frames_.resize(std::min(frames_.size(), kMaxFunctions));
  for (const Frame frame : frames_) index_.intern(frame);
  index_.intern(kFoldedCalls);
  index_.intern(kLostFrames);
}

Json FunctionList::data() const {
  Json rows = array_of(frames_, [&](Frame frame) {
    const std::string name = frame_name(profile_, frame);
    const std::string address = is_only_inlined(profile_, frame) ? "" : fmt::format("{:#x}", frame.address);
    Json row = Json::array({shortened(name), frame.module, address});
    if (name.size() > kBriefNameLength) row.push_back(brief_name(name));
    return row;
  });
  for (const char* name : {"[folded]", "[lost frames]"}) rows.push_back(Json::array({name, nullptr, ""}));
  return rows;
}

PartIndex::PartIndex(const FunctionList& functions, const Profile& part) : functions_(functions) {
  const std::vector<Module>& whole = functions.profile().modules;
  const auto is_less = [](const Module& a, const Module& b) { return has_lesser_identity(a, b); };
  for (ModuleId id = 0; id < part.modules.size(); id++) {
    const auto same = std::ranges::lower_bound(whole, part.modules[id], is_less);
    const bool is_known = same != whole.end() && !is_less(part.modules[id], *same) && !is_placeholder(part, id);
    modules_.push_back(is_known ? static_cast<ModuleId>(same - whole.begin()) : kNoModule);
  }
}

u32 PartIndex::index_of(Frame frame) const {
  if (frame.module == kNoModule) return functions_.index_of(frame);
  const ModuleId module = modules_[frame.module];
  return functions_.index_of(module == kNoModule ? kFoldedCalls : Frame{module, frame.address});
}

std::string shortened(std::string name) {
  if (name.size() > kMaxNameLength) name.replace(kMaxNameLength, std::string::npos, "...");
  return name;
}

std::string brief_name(std::string name) { return shortened(abridge(std::move(name), kBriefNameLength)); }

std::string pairing_name(const Profile& profile, Frame frame) {
  const std::string_view symbol = frame_symbol(profile, frame);
  return symbol.empty() ? frame_name(profile, frame) : comparable_name(symbol);
}

}  // namespace tally::html
