#include "views/html/side.h"

#include <fmt/core.h>

#include <utility>
#include <vector>

#include "profile/model/query.h"
#include "profile/names/function_filter.h"
#include "views/annotate/images.h"

namespace tally::html {

Side::Side(diff::NamedProfile& run, const Options& options) : run_(run), binaries_(run.profile, options.search) {
  annotate::adopt_images(recorded(), binaries_);
  if (options.inlines && !has_gap(recorded(), GapKind::functions_only)) {
    inlined_.emplace(recorded(), binaries_, source::InlineChoice{.is_all = true});
    if (!inlined_->empty()) with_inlined_ = inlined_->profile();
    hosts_ = inlined_->hosts();
  }
  functions_.emplace(shown(), options.metric);
  std::vector<Frame> order = with_inlined_ ? hottest_first(recorded(), options.metric) : functions_->frames();
  code_.emplace(*functions_, std::move(order), binaries_, options);
}

Json Side::host_data() const {
  Json data = Json::object();
  for (const auto& [inlined, hosts] : hosts_) {
    if (functions_->index_of(inlined) == FunctionList::kAbsent) continue;
    Json& rows = data[std::to_string(functions_->index_of(inlined))] = Json::array();
    for (const Host& host : hosts) {
      const u32 index = functions_->index_of(host.function);
      if (index == FunctionList::kAbsent) continue;
      rows.push_back(Json::array({index, host.instructions, fmt::format("{:x}", host.hottest)}));
    }
  }
  return data;
}

bool Side::ask_for(const std::string& glob) {
  const auto ask_for_hosts = [&](const std::vector<Host>& hosts) {
    for (const Host& host : hosts) code_->ask_for(host.function);
  };
  const FunctionFilter filter(shown().modules, {glob});
  if (filter.unmatched() == nullptr) {
    for (const Frame frame : functions_->frames()) {
      if (!filter.matches(shown(), frame)) continue;
      code_->ask_for(frame);
      if (hosts_.contains(frame)) ask_for_hosts(hosts_.at(frame));
    }
    return true;
  }
  if (has_gap(shown(), GapKind::functions_only)) return false;
  // This reads all the debug info, so it is tried only when no other function matches.
  InlinedCode matching(recorded(), binaries_, {.globs = {{glob}}});
  for (const auto& [inlined, hosts] : matching.hosts()) ask_for_hosts(hosts);
  return !matching.empty();
}

Profile Side::shown_threads(const Part& part) {
  if (!with_inlined_) return cut_out(recorded(), part);
  source::LaterChoice later;
  for (const size_t index : part.threads) later.threads.push_back(std::to_string(recorded().threads[index].id));
  return cut_out(inlined_->profile(later), part);
}

Profile Side::shown_region(const Profile& region) {
  if (!with_inlined_) return region;
  InlinedCode inlined(region, binaries_, {.is_all = true});
  return inlined.empty() ? region : inlined.profile();
}

}  // namespace tally::html
