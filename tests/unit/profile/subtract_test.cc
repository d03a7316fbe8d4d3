#include "profile/model/subtract.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <string>
#include <tuple>

#include "profile/analysis/stacks.h"
#include "profile/analysis/values.h"
#include "profile/model/module_order.h"
#include "profile/model/query.h"
#include "random_profile.h"

namespace tally {
namespace {

// Every value of every metric that can be subtracted, by address and by the addresses on its stack.
auto values_of(const Profile& profile) {
  std::map<std::tuple<std::string, std::string, std::vector<u64>>, u64> values;
  for (const Metric& metric : metrics_of(profile)) {
    if (metric.is_peak) continue;
    for (const Module& module : profile.modules) {
      for (const auto [address, value] : address_values(module, metric.name))
        values[{metric.name, identity_of(module), {address}}] = value;
    }
    for (const Thread& thread : profile.threads) {
      const std::vector<u64> own = node_values(thread, metric.name);
      for (u32 leaf = 0; leaf < own.size(); leaf++) {
        std::vector<u64> path;
        for (u32 node = leaf; node != kNoNode; node = thread.stacks[node].parent) {
          path.push_back(thread.stacks[node].frame.module == kNoModule ? 0 : thread.stacks[node].frame.address);
        }
        if (own[leaf] > 0) values[{metric.name, "stack", path}] += own[leaf];
      }
    }
  }
  return values;
}

RC_GTEST_PROP(Subtract, UndoesASum, (const std::vector<u64>& first, const std::vector<u64>& second)) {
  const Profile earlier = RandomProfile(first).normalized();
  const Profile window = RandomProfile(second).normalized();
  Profile later = earlier;
  add_profile(later, window);
  RC_PRE(has_stacks(earlier) == has_stacks(window));
  for (const Metric& metric : metrics_of(later)) {
    RC_PRE(total_of(later, metric.name) < kMaxCount && total_of(merged_thread(later), metric.name) < kMaxCount);
  }
  RC_ASSERT(subtract_profile(later, earlier) == 0U);
  RC_ASSERT(values_of(later) == values_of(window));
}

TEST(Subtract, ASnapshotMayCatchAThreadInsideABlock) {
  const std::vector<u8> lengths = {2, 3, 4};
  Profile earlier{.modules = {{.path = "app"}}};
  Profile later = earlier;
  earlier.modules[0].add_block(0x10, 5, lengths);
  earlier.modules[0].add_block(0x10, 1, std::span(lengths).first(2));
  later.modules[0].add_block(0x10, 9, lengths);
  normalize(earlier);
  normalize(later);
  Profile window = later;
  EXPECT_EQ(subtract_profile(window, earlier), 0U);
  const std::vector<Series::Row> expected = {{0x10, 3}, {0x12, 3}, {0x15, 4}};
  EXPECT_EQ(address_values(window.modules[0], kInstructions), expected);

  EXPECT_EQ(subtract_profile(earlier, later), 10U);
  EXPECT_FALSE(is_exact(earlier));
}

TEST(Subtract, TreesThatWereFoldedDifferentlyKeepTheirTotalAndSaySo) {
  const auto with_child = [](Frame child, u64 self) {
    return Profile{.modules = {{.path = "app"}},
                   .threads = {{.stacks = {{{0, 1}, kNoNode, 1, 10}, {child, 0, 1, self}}}}};
  };
  Profile later = with_child({0, 2}, 100);
  subtract_profile(later, with_child(kFoldedCalls, 30));
  EXPECT_EQ(instruction_total(later.threads.at(0)), 70U);
  EXPECT_TRUE(has_gap(later, GapKind::stacks_lost));
}

}  // namespace
}  // namespace tally
