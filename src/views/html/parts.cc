#include "views/html/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/support/bytes.h"
#include "base/support/greatest_first.h"
#include "base/support/saturate.h"
#include "base/support/text.h"
#include "profile/analysis/select.h"
#include "profile/analysis/values.h"
#include "profile/model/enum_names.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "views/html/limits.h"

namespace tally::html {
namespace {

Part thread_part(const Thread& thread, bool by_name) {
  const std::string_view kind = word_for(thread.kind);
  if (by_name) return {"thread", thread.name, Json::object({{"name", thread.name}})};
  std::string label = fmt::format("{} ({} {}", thread.name, kind, thread.id);
  if (thread.process != thread.id && thread.process != 0) label += fmt::format(" of {}", thread.process);
  if (thread.program != thread.name && thread.process != 0 && !thread.program.empty()) label += ", " + thread.program;
  return {"thread", label + ")",
          Json::object({{"process", thread.process},
                        {"thread", thread.id},
                        {"kind", kind},
                        {"name", thread.name},
                        {"program", thread.program.empty() ? Json() : Json(thread.program)}})};
}

Part process_part(const Thread& thread, bool by_name) {
  if (by_name) return {"process", thread.program, Json::object({{"name", thread.program}})};
  return {"process", fmt::format("{} (process {})", thread.program, thread.process),
          Json::object({{"process", thread.process}, {"name", thread.program}})};
}

std::vector<Part> parts_of_threads(const Profile& profile, std::string_view metric, bool by_name,
                                   Part (*part_of)(const Thread&, bool)) {
  std::vector<Part> parts;
  std::map<std::string, size_t> by_label;
  for (size_t index = 0; index < profile.threads.size(); index++) {
    Part part = part_of(profile.threads[index], by_name);
    const auto [entry, is_new] = by_label.try_emplace(part.label, parts.size());
    if (is_new) parts.push_back(std::move(part));
    parts[entry->second].threads.push_back(index);
    add_to(parts[entry->second].weight, total_of(profile.threads[index], metric));
  }
  // A single one is the whole run.
  if (parts.size() == 1) parts.clear();
  return parts;
}

std::vector<Part> parts_of_regions(const Profile& profile, std::string_view metric) {
  std::vector<Part> parts;
  const std::vector<u64> weights = region_values(profile, metric);
  for (size_t i = 0; i < weights.size(); i++) {
    const std::string& name = profile.regions[i].name;
    parts.push_back({"region", name, Json::object({{"name", name}}), {}, weights[i]});
  }
  return parts;
}

// Only the whole profile's functions got names from debug files. A region also needs to know those that ran only
// inlined in it, but out of line elsewhere, so that they are the same functions in both.
void copy_functions(const Profile& whole, Profile& region) {
  if (region.modules.size() != whole.modules.size()) fail_damaged("the list of a region's modules");
  for (size_t id = 0; id < whole.modules.size(); id++) {
    std::vector<Function> functions = whole.modules[id].functions;
    for (Function& function : functions) {
      const Function* own = function_starting_at(region.modules[id], function.address);
      function.calls = own == nullptr ? 0 : own->calls;
    }
    std::vector<Function> all;
    std::ranges::set_union(functions, region.modules[id].functions, std::back_inserter(all), {}, &Function::address,
                           &Function::address);
    region.modules[id].functions = std::move(all);
  }
}

}  // namespace

std::vector<Part> list_parts(const Profile& profile, std::string_view metric, bool by_name,
                             std::vector<std::string>& left_out) {
  const size_t limit = max_parts_of_a_kind(metrics_of(profile).size());
  std::vector<Part> all;
  const auto add = [&](std::vector<Part> parts, std::string_view plural, std::string_view flag) {
    sort_greatest_first(parts, &Part::weight);
    if (parts.size() > limit) {
      left_out.push_back(fmt::format("The {} heaviest of {} {} can be chosen. For another, write the page with {}.",
                                     limit, with_separators(parts.size()), plural, flag));
      parts.resize(limit);
    }
    std::ranges::move(parts, std::back_inserter(all));
  };
  add(parts_of_regions(profile, metric), "regions", "--region NAME");
  add(parts_of_threads(profile, metric, by_name, process_part), "processes", "--thread ID");
  add(parts_of_threads(profile, metric, by_name, thread_part), "threads", "--thread ID");
  return all;
}

// The copy has only what the part needs, since a run can have hundreds of parts. "*" then chooses all of the copy.
Profile cut_out(const Profile& profile, const Part& part) {
  Profile copy{.runs = profile.runs, .gaps = profile.gaps, .metrics = profile.metrics};
  for (const Module& module : profile.modules) copy.modules.push_back(without_counts(module));
  if (part.is_region()) {
    copy.regions = profile.regions;
    std::ranges::copy_if(profile.region_parts, std::back_inserter(copy.region_parts),
                         [&](const RegionPart& each) { return std::ranges::count(each.regions, part.label) > 0; });
    select_regions(copy, {"*"});
    copy_functions(profile, copy);
  } else {
    for (size_t id = 0; id < copy.modules.size(); id++) {
      copy.modules[id].functions = profile.modules[id].functions;
      copy.modules[id].attributes = profile.modules[id].attributes;
    }
    for (const size_t index : part.threads) copy.threads.push_back(profile.threads[index]);
    select_threads(copy, {"*"});
  }
  return copy;
}

}  // namespace tally::html
