#pragma once

#include <random>

#include "base/support/saturate.h"
#include "profile/model/enum_names.h"
#include "profile/model/metrics.h"
#include "profile/model/normalize.h"
#include "profile/model/timeline.h"

namespace tally {

// Profiles drawn from few enough values that any two share modules, rows, threads and stacks, and disagree on all else.
// Every choice comes from `dice`, so RapidCheck shrinks a profile by shrinking that list.
class RandomProfile {
 public:
  explicit RandomProfile(const std::vector<u64>& dice) : dice_(dice) {}

  // As a recorder would leave it: in no order, and with repeats.
  Profile raw() {
    Profile profile{.runs = 1 + below(3)};
    for (const char* name : {"cpu_ns", "syscalls", "peak_bytes"}) {
      if (below(2) == 0) continue;
      profile.metrics.push_back(known_metric(name));
      profile.metrics.back().samples = below(3);
      profile.metrics.back().is_per_function = below(2) == 1;
    }
    metrics_ = profile.metrics;
    repeat(3, [&] { fill_counts(profile.region_parts.emplace_back(RegionPart{{region(), region()}}).counts); });
    fill_counts(profile);
    repeat(3, [&] { profile.regions.push_back({region(), {count(), below(9), below(9)}}); });
    repeat(3, [&] { profile.recordings.push_back({text(), below(2), below(2), text()}); });
    repeat(3, [&] {
      profile.processes.push_back(
          {below(2), 0, below(2), one_of({"", "cc"}), {below(2), text()}, one_of({"", "0"}), count()});
    });
    repeat(3, [&] { profile.commands.emplace_back(below(3), text()); });
    repeat(3, [&] { profile.labels.push_back({text(), text()}); });
    repeat(3, [&] {
      profile.gaps.push_back(
          {static_cast<GapKind>(below(words_of(GapKind{}).size())), frame().module, address(), text(), count()});
    });
    if (below(3) == 1) profile.timeline = timeline();
    return profile;
  }

  Profile normalized() {
    Profile profile = raw();
    normalize(profile);
    return profile;
  }

 private:
  u64 below(u64 limit) {
    if (next_ < dice_.size()) random_.seed(random_() ^ dice_[next_++]);
    return dice_.empty() ? 0 : random_() % limit;
  }

  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

  void repeat(u64 limit, auto body) {
    for (u64 left = below(limit); left > 0; left--) body();
  }

  u64 count() { return below(100) == 1 ? kMaxCount / (1 + below(3)) : one_of<u64>({0, 1, 1, 2, 300, u64{1} << 40}); }
  u64 address() { return below(40) == 1 ? kMaxCount - 4096 : 2 * below(8) + one_of({0, 0, 0, 4096}); }
  Frame frame() {
    return below(8) == 1 ? Frame{kNoModule, below(3)} : Frame{static_cast<ModuleId>(below(module_count_)), address()};
  }

  std::string text() {
    using namespace std::string_literals;
    return one_of({""s, "f"s, "/lib/f"s, "two words"s, "#\"\\x41\\"s, "\n\r\t\0\xff"s, "é*:"s, "open"s, "program"s});
  }

  std::string region() { return one_of({"", "get", "two words"}); }

  void fill_counts(Profile& profile) {
    profile.modules.resize(module_count_ = 1 + below(3));
    for (Module& module : profile.modules) fill(module);
    repeat(3, [&] { profile.threads.push_back(thread()); });
  }

  void fill(std::vector<Series>& list, auto place) {
    if (metrics_.empty()) return;
    repeat(4, [&] {
      list.push_back({metrics_[below(metrics_.size())].name, one_of({"", "", "write"})});
      repeat(4, [&] { list.back().rows.push_back({place(), count()}); });
    });
  }

  void fill(Module& module) {
    module = {text(), one_of({"", "", "ab", "cd"}), one_of({"", "01", "02"}), static_cast<Architecture>(below(7)),
              below(2) == 1};
    repeat(5, [&] { module.functions.push_back({address(), below(9), text(), count()}); });
    repeat(9, [&] { module.add_block(address(), count(), std::vector<u8>(below(4), one_of<u8>({2, 2, 2, 255}))); });
    repeat(12, [&] {
      module.edges.push_back({address(), address(), count(), static_cast<ModuleId>(below(module_count_)),
                              static_cast<EdgeKind>(below(3)), below(2) == 1});
    });
    repeat(3, [&] { module.attributes.push_back({address(), text(), text()}); });
    repeat(2, [&] { module.other_paths.push_back(text()); });
    fill(module.series, [&] { return address(); });
    if (!module.content_hash.empty()) module.code_hash = "c" + module.content_hash;
  }

  Thread thread() {
    Thread thread{below(2), below(2), one_of({ThreadKind::thread, ThreadKind::interrupt}), one_of({"", "t"})};
    const auto any_node = [&] { return static_cast<u32>(below(thread.stacks.size() + 1) - 1); };
    repeat(14,
           [&] { thread.stacks.push_back({frame(), any_node(), count(), count(), one_of<u64>({0, 0, address()})}); });
    thread.open_node = any_node();
    thread.activations = {count(), below(9), below(9)};
    thread.program = one_of({"", "cc"});
    if (!thread.stacks.empty()) fill(thread.series, [&] { return below(thread.stacks.size()); });
    repeat(3, [&] { thread.folded.push_back({frame(), frame(), count(), count(), count()}); });
    repeat(3, [&] { thread.figures.push_back({one_of({"cpu", "switches"}), below(3), below(2) == 1, frame()}); });
    return thread;
  }

  Timeline timeline() {
    Timeline timeline{{frame(), frame()}, {{below(9), below(9), ThreadKind::task, text()}}, below(9)};
    u64 clock = 0;
    repeat(3, [&] {
      std::vector<Event> events;
      repeat(5, [&] {
        events.push_back({clock += below(3), static_cast<u32>(below(2)), static_cast<EventKind>(below(4))});
      });
      timeline.tracks[0].chunks.push_back(encode_chunk(events));
    });
    return timeline;
  }

  const std::vector<u64>& dice_;
  size_t next_ = 0;
  std::minstd_rand random_;
  u64 module_count_ = 0;
  std::vector<Metric> metrics_;
};

}  // namespace tally
