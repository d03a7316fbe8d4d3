// The round trips of both file forms, and the laws of sums.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <map>

#include "profile/analysis/counts.h"
#include "profile/analysis/stacks.h"
#include "profile/format/binary.h"
#include "profile/format/shape_sum.h"
#include "profile/format/text.h"
#include "profile/model/query.h"
#include "profile/model/sum.h"
#include "random_profile.h"

namespace tally {
namespace {

using Dice = std::vector<u64>;

std::string text_of(const Profile& profile) {
  std::string text;
  dump_profile(profile, [&](std::string_view line) { text += line; });
  return text;
}

Profile operator+(Profile a, Profile b) {
  add_profile(a, std::move(b));
  return a;
}

// The value of each metric on each call path, over all threads.
auto path_weights(const Profile& profile) {
  std::map<std::pair<std::string, std::vector<u64>>, u64> weights;
  for (const Thread& thread : profile.threads) {
    for (u32 leaf = 0; leaf < thread.stacks.size(); leaf++) {
      std::vector<u64> path;
      for (u32 node = leaf; node != kNoNode; node = thread.stacks[node].parent) {
        path.insert(path.end(), {thread.stacks[node].frame.address, thread.stacks[node].site});
      }
      add_to(weights[{"", path}], thread.stacks[leaf].self);
      for (const Series& series : thread.series) {
        for (const auto [place, value] : series.rows) {
          if (place == leaf && value > 0) add_to(weights[{series.metric + series.system_call, path}], value);
        }
      }
    }
  }
  return weights;
}

RC_GTEST_PROP(Normalize, KeepsCountsAndIsIdempotent, (const Dice& dice)) {
  const Profile raw = RandomProfile(dice).raw();
  const Profile once = RandomProfile(dice).normalized();
  Profile twice = once;
  normalize(twice);
  RC_ASSERT(twice == once);
  RC_ASSERT(instruction_total(once) == instruction_total(raw));
  RC_ASSERT(path_weights(once) == path_weights(raw));
}

RC_GTEST_PROP(Normalize, IgnoresTheOrderOfRows, (const Dice& dice)) {
  Profile profile = RandomProfile(dice).raw();
  std::ranges::reverse(profile.threads);
  for (Module& module : profile.modules) {
    std::ranges::reverse(module.functions);
    std::ranges::reverse(module.blocks);
    std::ranges::reverse(module.edges);
  }
  normalize(profile);
  RC_ASSERT(text_of(profile) == text_of(RandomProfile(dice).normalized()));
}

RC_GTEST_PROP(RoundTrip, Binary, (const Dice& dice)) {
  const Profile profile = RandomProfile(dice).normalized();
  RC_ASSERT(decode_profile(encode_profile(profile), "file") == profile);
}

RC_GTEST_PROP(RoundTrip, Text, (const Dice& dice)) {
  const Profile profile = RandomProfile(dice).normalized();
  RC_ASSERT(parse_profile(text_of(profile), "file") == profile);
}

RC_GTEST_PROP(Sum, IsCommutativeAndAssociative, (const Dice& first, const Dice& second, const Dice& third)) {
  const Profile a = RandomProfile(first).normalized();
  const Profile b = RandomProfile(second).normalized();
  const Profile c = RandomProfile(third).normalized();
  RC_ASSERT(text_of(a + b) == text_of(b + a));
  RC_ASSERT(text_of((a + b) + c) == text_of(a + (b + c)));
  RC_ASSERT(encode_profile((a + b) + c) == encode_profile((c + a) + b));
  RC_ASSERT(instruction_total(a + b) == saturating_sum(instruction_total(a), instruction_total(b)));
}

// Each input is a variation of the first, so that some shapes are known and others are new.
RC_GTEST_PROP(Sum, ByShapesIsTheSame, (const Dice& dice, const std::vector<u8>& variations)) {
  Profile base = RandomProfile(dice).normalized();
  base.threads.clear();
  base.regions.clear();
  base.region_parts.clear();
  for (Module& module : base.modules) module.series.clear();
  drop_timeline(base);
  Profile expected = base;
  Profile actual = base;
  format::ShapeSum shapes([&](Profile code) { add_profile(actual, std::move(code)); });
  for (const u8 variation : variations) {
    Profile input = base;
    Module& module = input.modules[variation % input.modules.size()];
    if (!module.blocks.empty()) module.blocks[variation % module.blocks.size()].count = variation % 3;
    if (!module.edges.empty()) module.edges[variation % module.edges.size()].count = u64{variation} << variation % 58;
    normalize(input);
    const u64 weight = 1 + variation % 4;
    Profile rest = shapes.add(encode_profile(input), "file", weight).value_or(input);
    for (Profile* profile : {&input, &rest}) scale(*profile, weight);
    add_profile(expected, input);
    add_profile(actual, rest);
  }
  shapes.flush();
  RC_ASSERT(text_of(actual) == text_of(expected));
}

TEST(Sum, KeepsTheGreaterPeakAndSaysWhichRunsLackAMetric) {
  const auto run = [](u64 address, u64 bytes) {
    return Profile{.modules = {{.path = "app", .functions = {{}}, .series = {{"peak_bytes", "", {{address, bytes}}}}}},
                   .metrics = {known_metric("peak_bytes")}};
  };
  const Profile sum = run(16, 500) + run(32, 800) + Profile() + run(48, 100);
  EXPECT_EQ(sum.modules, run(32, 800).modules);
  EXPECT_EQ(sum.metrics.at(0).runs_without, 1U);
}

TEST(Sum, AModuleIsItsCode) {
  const auto run = [](const char* file, const char* code) {
    return Profile{.modules = {{.path = file, .build_id = "5a", .content_hash = file, .code_hash = code}}};
  };
  EXPECT_EQ((run("packer", "01") + run("sorter", "02")).modules.size(), 2U);
  const Profile copies = run("packer", "01") + run("stripped", "01");
  ASSERT_EQ(copies.modules.size(), 1U);
  EXPECT_EQ(copies.modules[0].other_paths, std::vector<std::string>{"stripped"});
  EXPECT_EQ((run("packer", "01") + run("packer", "")).modules.size(), 1U) << "version 1 has no code hash";
}

RC_GTEST_PROP(Sum, IsNormalized, (const Dice& first, const Dice& second)) {
  const Profile sum = RandomProfile(first).normalized() + RandomProfile(second).normalized();
  Profile again = sum;
  normalize(again);
  RC_ASSERT(again == sum);
}

RC_GTEST_PROP(Sum, AWeightIsThatManyCopies, (const Dice& dice)) {
  const Profile profile = RandomProfile(dice).normalized();
  Profile scaled = profile;
  scale(scaled, 3);
  RC_ASSERT(text_of(scaled) == text_of(profile + profile + profile));
}

RC_GTEST_PROP(Sum, ThreadsCanBeSummedAtAnyStep, (const Dice& first, const Dice& second)) {
  Profile a = RandomProfile(first).normalized();
  Profile b = RandomProfile(second).normalized();
  // Of two equal peaks a sum keeps the one that comes first, and that order depends on the ids.
  for (Profile* profile : {&a, &b}) {
    for (Metric& metric : profile->metrics) metric.is_peak = false;
  }
  Profile afterwards = a + b;
  for (Profile* profile : {&a, &b, &afterwards}) forget_thread_ids(*profile);
  RC_ASSERT(text_of(a + b) == text_of(afterwards));
}

RC_GTEST_PROP(Analysis, InclusiveCountsRecursionOnce, (const Dice& dice)) {
  Profile profile = RandomProfile(dice).normalized();
  for (Thread& thread : profile.threads) thread.folded.clear();
  for (const CallTotal& total : stack_totals(profile, kInstructions)) {
    u64 expected = 0;
    for (const Thread& thread : profile.threads) {
      for (u32 leaf = 0; leaf < thread.stacks.size(); leaf++) {
        u32 node = leaf;
        while (node != kNoNode && thread.stacks[node].frame != total.callee) node = thread.stacks[node].parent;
        if (node != kNoNode) add_to(expected, thread.stacks[leaf].self);
      }
    }
    RC_ASSERT(total.inclusive == expected);
  }
}

RC_GTEST_PROP(Analysis, InstructionCountsSumToTheTotal, (const Dice& dice)) {
  for (const Module& module : RandomProfile(dice).normalized().modules) {
    u64 total = 0;
    for (const InstructionCount& instruction : instruction_counts(module)) add_to(total, instruction.count);
    RC_ASSERT(total == instruction_total(module));
  }
}

}  // namespace
}  // namespace tally
