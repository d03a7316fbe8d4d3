#include <gtest/gtest.h>

#include <map>
#include <random>

#include "profile/model/fold.h"
#include "profile/recording/trace_recorder.h"

namespace tally {
namespace {

using enum EventKind;

std::vector<Event> events_of(const Track& track) {
  std::vector<Event> events;
  for_each_event(track, [&](const Event& event) { events.push_back(event); });
  return events;
}

Profile recorded(trace::Limits limits, const std::vector<Event>& events) {
  trace::Recorder recorder(limits);
  const u32 track = recorder.add_track({});
  for (const Event& event : events) recorder.add(track, event);
  Profile profile;
  recorder.fill(profile, {});
  return profile;
}

std::vector<Event> many_calls() {
  std::mt19937 random(1);
  std::vector<Event> events;
  for (u64 clock = 0; events.size() < 3 * kMaxChunkEvents;) {
    events.push_back({clock += random() % 100, static_cast<u32>(random() % 100), enter});
    events.push_back({clock += random() % 100, 0, leave});
  }
  return events;
}

TEST(Trace, KeepsEveryEventAcrossChunks) {
  const std::vector<Event> events = many_calls();
  const Profile profile = recorded({}, events);
  EXPECT_TRUE(events_of(profile.timeline.tracks.at(0)) == events);
  EXPECT_TRUE(profile.gaps.empty());
}

TEST(Trace, EndsAtTheSizeLimitAndSaysSo) {
  std::vector<Event> events = many_calls();
  const Profile profile = recorded({.max_bytes = 10'000}, events);
  u64 size = 0;
  for (const std::vector<u8>& chunk : profile.timeline.tracks.at(0).chunks) size += chunk.size();
  EXPECT_LE(size, 10'000U);
  EXPECT_GT(size, 9'000U);
  const std::vector<Event> kept = events_of(profile.timeline.tracks[0]);
  events.resize(kept.size());
  EXPECT_TRUE(kept == events);
  EXPECT_EQ(profile.gaps.at(0).kind, GapKind::trace_cut);
}

TEST(Trace, TimeSpentSuspendedDoesNotMakeACallLong) {
  const Profile profile = recorded(
      {.min_length = 10},
      {{0, 1, enter}, {1, 2, enter}, {2, 0, suspend}, {50, 0, resume}, {51, 0, leave}, {52, 3, enter}, {62, 0, leave}});
  const std::vector<Event> expected = {{0, 1, enter},  {2, 0, suspend}, {50, 0, resume},
                                       {52, 3, enter}, {62, 0, leave},  {62, 0, suspend}};
  EXPECT_TRUE(events_of(profile.timeline.tracks.at(0)) == expected);
  EXPECT_EQ(profile.gaps.at(0).count, 1U);
}

std::vector<Frame> stack_of(const Thread& thread, u32 node) {
  std::vector<Frame> frames;
  for (; node != kNoNode; node = thread.stacks[node].parent) frames.push_back(thread.stacks[node].frame);
  return {frames.rbegin(), frames.rend()};
}

std::map<Frame, std::pair<u64, u64>> totals_of(const Thread& thread) {
  std::map<Frame, std::pair<u64, u64>> totals;
  for (const StackNode& node : thread.stacks) {
    if (node.frame.module == kNoModule) continue;
    totals[node.frame].first += node.self;
    totals[node.frame].second += node.calls;
  }
  return totals;
}

TEST(Fold, KeepsTotalsAndBothEndsOfDeepStacks) {
  std::mt19937 random(1);
  for (const u64 limit : {3, 4, 5, 8, 9, 30, 1024}) {
    Thread thread;
    for (u32 i = 0; i < 5000; i++) {
      const u32 parent = i < 2 ? i - 1 : i - 1 - (random() % 8 == 0 ? 1 : 0);
      thread.stacks.push_back({{0, random() % 50}, parent, random() % 9, random() % 99});
    }
    thread.open_node = 4999;
    const Thread before = thread;
    EXPECT_GT(fold_to_depth(thread, limit), 0U);
    EXPECT_TRUE(totals_of(thread) == totals_of(before));
    EXPECT_LE(thread.stacks.size(), 2 * before.stacks.size());
    for (u32 i = 0; i < thread.stacks.size(); i += 37) EXPECT_LE(stack_of(thread, i).size(), limit);

    const std::vector<Frame> whole = stack_of(before, before.open_node);
    const std::vector<Frame> folded = stack_of(thread, thread.open_node);
    EXPECT_TRUE(std::equal(folded.begin(), folded.begin() + limit / 2, whole.begin()));
    EXPECT_TRUE(std::equal(folded.rbegin(), folded.rbegin() + (limit + 3) / 4, whole.rbegin()));
  }
}

}  // namespace
}  // namespace tally
