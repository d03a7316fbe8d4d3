#include "profile/model/fold.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <set>

#include "profile/model/metrics.h"
#include "profile/model/normalize.h"
#include "profile/model/query.h"
#include "profile/model/stack_builder.h"

namespace tally {
namespace {

// Trees as a recorder leaves them: with recursion, siblings in no order, and some of them equal.
Profile random_trees(u64 seed) {
  std::minstd_rand random(seed);
  Profile profile{.modules = {{.path = "app"}}, .metrics = {known_metric("wait_ns")}};
  for (u64 id = random() % 3; id < 3; id++) {
    Thread& thread = profile.threads.emplace_back(Thread{.id = id, .series = {{"wait_ns"}}});
    const u64 bushiness = 1 + random() % 12;
    for (u32 node = 0, size = 1 + random() % 50; node < size; node++) {
      const u32 parent = node - 1 - random() % std::min<u64>(node + 1, bushiness);
      thread.stacks.push_back({{0, 16 * (random() % 6)}, parent, 1 + random() % 3, random() % 1000, random() % 2});
      if (random() % 9 == 0) thread.series[0].rows.push_back({node, 1 + random() % 50});
    }
    thread.open_node = random() % 2 == 0 ? kNoNode : random() % thread.stacks.size();
  }
  return profile;
}

using Path = std::vector<std::pair<Frame, u64>>;

Path path_of(const Thread& thread, u32 node) {
  Path path;
  for (; node != kNoNode; node = thread.stacks[node].parent) {
    path.emplace_back(thread.stacks[node].frame, thread.stacks[node].site);
  }
  std::ranges::reverse(path);
  return path;
}

// The calls, own instructions and inclusive instructions of each function and pair, found stack by stack.
auto true_totals(const Profile& profile) {
  std::map<std::pair<Frame, Frame>, std::array<u64, 3>> totals;
  for (const Thread& thread : profile.threads) {
    for (u32 node = 0; node < thread.stacks.size(); node++) {
      const Path path = path_of(thread, node);
      std::set<std::pair<Frame, Frame>> seen;
      for (size_t i = 0; i < path.size(); i++) {
        if (path[i].first.module == kNoModule) continue;
        for (const Frame caller :
             std::set{Frame{}, i > 0 && path[i - 1].first.module != kNoModule ? path[i - 1].first : Frame{}}) {
          auto& [calls, self, inclusive] = totals[{caller, path[i].first}];
          if (seen.emplace(caller, path[i].first).second) inclusive += thread.stacks[node].self;
          if (i + 1 < path.size()) continue;
          calls += thread.stacks[node].calls;
          self += thread.stacks[node].self;
        }
      }
    }
    for (const FoldedTotal& row : thread.folded) {
      auto& [calls, self, inclusive] = totals[{row.caller, row.callee}];
      calls += row.calls;
      self += row.self;
      inclusive += row.inclusive;
    }
  }
  return totals;
}

// The inclusive instructions and waiting time of each path.
auto path_totals(const Profile& profile) {
  std::map<std::pair<u64, Path>, std::pair<u64, u64>> totals;
  for (const Thread& thread : profile.threads) {
    const auto add = [&](u32 node, u64 instructions, u64 time) {
      for (Path path = path_of(thread, node);; path.pop_back()) {
        totals[{thread.id, path}].first += instructions;
        totals[{thread.id, path}].second += time;
        if (path.empty()) return;
      }
    };
    for (u32 node = 0; node < thread.stacks.size(); node++) add(node, thread.stacks[node].self, 0);
    for (const Series& series : thread.series) {
      for (const Series::Row& row : series.rows) add(row.place, 0, row.value);
    }
  }
  return totals;
}

RC_GTEST_PROP(Fold, KeepsTheTotalsOfFunctionsAndPairsHoweverOftenItIsApplied, (u64 seed)) {
  Profile profile = random_trees(seed);
  const auto expected = true_totals(profile);
  const auto whole = path_totals(profile).at({2, {}});
  for (int round = 0; round < 3; round++) {
    const StackLimits limits{*rc::gen::inRange<u64>(3, 20), *rc::gen::inRange<u64>(1, 100)};
    fold_stacks(profile, limits);
    if (round == 1) normalize(profile);
    RC_ASSERT(true_totals(profile) == expected);
    RC_ASSERT(path_totals(profile).at({2, {}}) == whole);
    for (const Thread& thread : profile.threads) {
      for (u32 node = 0; node < thread.stacks.size(); node++)
        RC_ASSERT(path_of(thread, node).size() <= limits.max_depth);
    }
  }
}

RC_GTEST_PROP(Fold, ABudgetOfNodesKeepsEachRemainingPathRight, (u64 seed)) {
  Profile profile = random_trees(seed);
  normalize(profile);
  const Profile whole = profile;
  const u64 max_nodes = *rc::gen::inRange<u64>(1, 100);
  fold_stacks(profile, {.max_nodes = max_nodes});
  const auto expected = path_totals(whole);
  for (const auto& [key, total] : path_totals(profile)) {
    if (key.second.empty() || key.second.back().first != kFoldedCalls) RC_ASSERT(total == expected.at(key));
  }
  u64 nodes = 0;
  u64 always_kept = 0;
  for (size_t i = 0; i < profile.threads.size(); i++) {
    const Thread& thread = profile.threads[i];
    RC_ASSERT(open_frames(thread) == open_frames(whole.threads[i]));
    nodes += thread.stacks.size();
    always_kept += open_frames(thread).size() + std::ranges::count(thread.stacks, kNoNode, &StackNode::parent);
  }
  RC_ASSERT(nodes <= std::max(max_nodes, 2 * always_kept + max_nodes / 2));
}

TEST(Fold, KeepsBothEndsOfADeepStack) {
  std::mt19937 random(1);
  for (const u64 limit : {3, 4, 5, 8, 9, 30, 1024}) {
    Profile profile{.threads = {{.open_node = 4999}}};
    Thread& thread = profile.threads[0];
    for (u32 i = 0; i < 5000; i++) {
      const u32 parent = i < 2 ? i - 1 : i - 1 - (random() % 8 == 0 ? 1 : 0);
      thread.stacks.push_back({{0, random() % 50}, parent, random() % 9, random() % 99});
    }
    const std::vector<Frame> whole = open_frames(thread);
    fold_stacks(profile, {.max_depth = limit});
    EXPECT_LE(thread.stacks.size(), 2 * 5000U);
    const std::vector<Frame> folded = open_frames(thread);
    EXPECT_LE(folded.size(), limit);
    EXPECT_TRUE(std::equal(folded.begin(), folded.begin() + limit / 2, whole.begin()));
    EXPECT_TRUE(std::equal(folded.rbegin(), folded.rbegin() + (limit + 3) / 4, whole.rbegin()));
  }
}

TEST(Fold, KeepsWhatIsHeavyInAnyMetric) {
  Thread thread{.stacks = {{{0, 1}}}};
  for (u64 i = 0; i < 100; i++) thread.stacks.push_back({{0, 100 + i}, 0, 1, 1000});
  thread.stacks[20].self = 1'000'000;
  thread.stacks[70].self = 1;
  thread.series = {{"wait_ns", "", {{70, 5}}}};
  Profile profile{.modules = {{.path = "app"}}, .threads = {thread}, .metrics = {known_metric("wait_ns")}};
  fold_stacks(profile, {.max_nodes = 10});
  normalize(profile);
  const std::vector<StackNode> expected = {
      {{0, 1}}, {{0, 119}, 0, 1, 1'000'000}, {{0, 169}, 0, 1, 1}, {kFoldedCalls, 0, 98, 98'000}};
  EXPECT_EQ(profile.threads.at(0).stacks, expected);
  EXPECT_EQ(profile.gaps.at(0).kind, GapKind::stacks_folded);
}

TEST(Fold, SumsThreadsThatAreTooManyToKeepApart) {
  std::vector<Thread> threads;
  for (u64 id = 0; id < 6000; id++) {
    StackBuilder tree;
    u32 node = kNoNode;
    for (u64 depth = 0; depth < 100; depth++) tree[node = tree.child(node, {0, depth})].self = 1;
    threads.push_back({.id = id, .name = "worker", .stacks = tree.release(), .open_node = node});
  }
  EXPECT_EQ(fold_stacks(threads, {.max_nodes = 1000}).size(), 1U);
  ASSERT_EQ(threads.size(), 1U);
  EXPECT_EQ(instruction_total(threads[0]), 600'000U);
}

}  // namespace
}  // namespace tally
