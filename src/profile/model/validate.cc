#include "profile/model/validate.h"

#include <algorithm>

#include "base/support/error.h"
#include "profile/model/metrics.h"
#include "profile/model/query.h"

namespace tally {
namespace {

constexpr size_t kMaxMetrics = 256;

void require(bool holds, const char* problem) {
  if (!holds) fail("the profile is not valid: {}", problem);
}

// Metrics and figures become fields of JSON, CSV and Parquet, so their names must need no escaping in any of those.
bool is_field_name(std::string_view name) {
  return !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

void validate_module(const Module& module, size_t module_count) {
  const std::vector<u8>& lengths = module.instruction_lengths;
  require(lengths.size() <= ~u32{0}, "a module has over 4 billion instructions");
  require(std::ranges::count(lengths, 0) == 0, "an instruction has no length");
  for (const Block& block : module.blocks) {
    require(u64{block.first_length} + block.instructions <= lengths.size(), "a block lacks its instruction lengths");
    const bool is_near_the_top = block.address >> 40 == ~u64{0} >> 40;
    require(!is_near_the_top || extent_of(module, block).end >= block.address, "a block passes the last address");
  }
  for (const Edge& edge : module.edges) require(edge.to_module < module_count, "an edge leads to no module");
}

void validate_thread(const Thread& thread, size_t module_count) {
  const auto is_known = [&](Frame frame) { return frame.module == kNoModule || frame.module < module_count; };
  require(thread.stacks.size() < kNoNode, "a thread has over 4 billion stack nodes");
  require(thread.open_node == kNoNode || thread.open_node < thread.stacks.size(), "an open frame is not listed");
  for (u32 i = 0; i < thread.stacks.size(); i++) {
    const StackNode& node = thread.stacks[i];
    require(node.parent == kNoNode || node.parent < i, "a stack node comes before its parent");
    require(is_known(node.frame), "a stack frame is in no module");
  }
  for (const Series& series : thread.series) {
    for (const Series::Row& row : series.rows) require(row.place < thread.stacks.size(), "a value is in no frame");
  }
  for (const FoldedTotal& total : thread.folded) {
    require(is_known(total.caller) && is_known(total.callee), "a folded function is in no module");
  }
  for (const Figure& figure : thread.figures) {
    require(is_known(figure.place), "a figure's place is in no module");
    require(is_field_name(figure.name), "a figure's name is not made of small letters, digits and underscores");
  }
}

// `metrics` are those of the whole profile, also when `profile` is one of its region parts.
void validate_counts(const Profile& profile, const std::vector<Metric>& metrics) {
  const auto require_listed = [&](const std::string& name) {
    require(std::ranges::find(metrics, name, &Metric::name) != metrics.end(), "values belong to no listed metric");
  };
  for (const Metric& metric : profile.metrics) require_listed(metric.name);
  for (const Module& module : profile.modules) {
    validate_module(module, profile.modules.size());
    for (const Series& series : module.series) require_listed(series.metric);
  }
  for (const Thread& thread : profile.threads) {
    validate_thread(thread, profile.modules.size());
    for (const Series& series : thread.series) require_listed(series.metric);
  }
}

}  // namespace

void validate(const Profile& profile) {
  require(profile.metrics.size() <= kMaxMetrics, "it has over 256 metrics");
  for (const Metric& metric : profile.metrics) {
    require(is_field_name(metric.name), "a metric's name is not made of small letters, digits and underscores");
    require(metric.name != kInstructions && metric.name != kCalls,
            "instructions and calls cannot be listed as metrics");
  }
  validate_counts(profile, profile.metrics);
  for (const RegionPart& part : profile.region_parts) validate_counts(part.counts, profile.metrics);
  const auto is_known = [&](ModuleId module) { return module == kNoModule || module < profile.modules.size(); };
  for (const Frame& frame : profile.timeline.frames) {
    require(is_known(frame.module), "a timeline frame is in no module");
  }
  for (const Gap& gap : profile.gaps) require(is_known(gap.module), "a gap is in no module");
}

}  // namespace tally
