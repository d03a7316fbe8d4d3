#include <gtest/gtest.h>

#include <map>
#include <random>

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

}  // namespace
}  // namespace tally
