// Each event says how deep a thread's stack was, and which frame was innermost, for the instructions that it counts.
// Calls and returns are the differences between one event and the next.
#include "native/record/trace_reader.h"

#include <fmt/core.h>

namespace tally::record {
namespace {

using abi::TraceEvent;

constexpr size_t kKnownFrames = 4096;

}  // namespace

u32 TraceReader::timeline_frame(Process& process, u32 id) {
  process.known_frames.resize(kKnownFrames);
  auto& [known, number] = process.known_frames[id % kKnownFrames];
  if (known == id) return number;
  const auto [place, is_new] = frame_numbers_.try_emplace(process.modules.frame(id), frames_.size());
  if (is_new) frames_.push_back(place->first);
  known = id;
  return number = place->second;
}

void TraceReader::reshape(Process& process, const Ring& ring, Lane& lane, size_t depth, u32 frame) {
  while (lane.frames.size() > depth ||
         (depth > 0 && lane.frames.size() == depth && frame != 0 && lane.frames.back() != frame)) {
    lane.frames.pop_back();
    recorder_.add(lane.track, {ring.clock, 0, EventKind::leave});
  }
  while (lane.frames.size() < depth) {
    lane.frames.push_back(lane.frames.size() + 1 == depth ? frame : abi::kFoldedFrame);
    recorder_.add(lane.track, {ring.clock, timeline_frame(process, lane.frames.back()), EventKind::enter});
  }
}

void TraceReader::switch_to(const Process& process, Ring& ring, u32 context) {
  if (!ring.contexts.empty())
    recorder_.add(ring.contexts[ring.context].back().track, {ring.clock, 0, EventKind::suspend});
  ring.context = context;
  std::vector<Lane>& lanes = ring.contexts[context];
  if (!lanes.empty()) return recorder_.add(lanes.back().track, {ring.clock, 0, EventKind::resume});
  lanes.push_back({recorder_.add_track({process.pid, ring.tid, context == 0 ? ThreadKind::thread : ThreadKind::fiber,
                                        context == 0 ? "" : fmt::format("fiber {}", context)})});
  tracks_++;
}

TraceReader::Lane& TraceReader::lane_for(const Process& process, Ring& ring, const TraceEvent& event) {
  std::vector<Lane>& lanes = ring.contexts[ring.context];
  const u32 depth = event.depth / TraceEvent::kFrameSize;
  while (depth < lanes.back().base) {
    for (size_t i = 0; i < lanes.back().frames.size(); i++)
      recorder_.add(lanes.back().track, {ring.clock, 0, EventKind::leave});
    ring.handler_tracks.push_back(lanes.back().track);
    lanes.pop_back();
    recorder_.add(lanes.back().track, {ring.clock, 0, EventKind::resume});
  }
  if (event.frame != abi::kSignalFrame || depth == lanes.back().base) return lanes.back();
  recorder_.add(lanes.back().track, {ring.clock, 0, EventKind::suspend});
  if (ring.handler_tracks.empty()) {
    ring.handler_tracks.push_back(recorder_.add_track(
        {process.pid, ring.tid, ThreadKind::interrupt, fmt::format("signal handlers {}", ++ring.handler_track_count)}));
    tracks_++;
  }
  lanes.push_back({ring.handler_tracks.back(), depth});
  ring.handler_tracks.pop_back();
  return lanes.back();
}

void TraceReader::apply(Process& process, Ring& ring, const TraceEvent& event) {
  if (event.frame == TraceEvent::kThreadStart) ring = {.tid = event.depth};
  if (event.frame == TraceEvent::kThreadStart || ring.contexts.empty()) switch_to(process, ring, 0);
  if (event.frame == TraceEvent::kSwitch) switch_to(process, ring, event.depth);
  if (event.frame == TraceEvent::kThreadStart || event.frame == TraceEvent::kSwitch) return;

  Lane& lane = lane_for(process, ring, event);
  const size_t depth = event.depth / TraceEvent::kFrameSize - lane.base;
  reshape(process, ring, lane, depth, event.frame);
  // A signal charges the interrupted frame in case it never returns, and takes that back if it does.
  const u64 elapsed = std::max<i64>(event.elapsed, 0);
  const u64 covered = std::min(elapsed, lane.credit);
  lane.credit += elapsed - event.elapsed - covered;
  if (elapsed == covered) return;
  if (depth == 0) reshape(process, ring, lane, 1, abi::kFoldedFrame);
  ring.clock += elapsed - covered;
  recorder_.advance(lane.track, ring.clock);
  if (depth == 0) reshape(process, ring, lane, 0, 0);
}

bool TraceReader::drain(SharedRegion& region, u32 granule) {
  const abi::Ledger& ledger = region.view().ledger(granule);
  Process& process = processes_[granule];
  process.pid = ledger.pid;
  bool has_read = false;
  for (const u32 arena_granule : region.view().arenas(ledger)) {
    abi::Arena& header = region.arena(arena_granule);
    const u64 head = __atomic_load_n(&header.trace_head, __ATOMIC_ACQUIRE);
    if (head == header.trace_tail) continue;
    collector_.identify(ledger, process.modules);
    const solve::ArenaView arena(region.view(), arena_granule);
    Ring& ring = process.rings[arena_granule];
    for (u64 at = header.trace_tail; at < head && head - at <= TALLY_RING_SIZE && !recorder_.is_full();
         at += sizeof(TraceEvent)) {
      apply(process, ring, arena.read<TraceEvent>(TALLY_RING + at % TALLY_RING_SIZE));
    }
    __atomic_store_n(&header.trace_tail, head, __ATOMIC_RELEASE);
    has_read = true;
  }
  return has_read;
}

bool TraceReader::read(SharedRegion& region) {
  bool has_read = false;
  for (const u32 ledger : region.ledgers()) has_read |= drain(region, ledger);
  return has_read;
}

// A state is logged when it ends, so the last one is only in the arena. It is one call or return from the one before.
void TraceReader::finish(SharedRegion& region, u32 ledger) {
  drain(region, ledger);
  Process& process = processes_[ledger];
  for (auto& [granule, ring] : process.rings) {
    const solve::ArenaView arena(region.view(), granule);
    if (ring.contexts.empty() || !arena.is_mapped(arena.header().node) || recorder_.is_full()) continue;
    const auto node = arena.read<abi::Node>(arena.header().node);
    const u32 caller = node.parent != 0 ? arena.read<abi::Node>(node.parent).frame : abi::kRootFrame;
    const Lane& lane = ring.contexts[ring.context].back();
    const auto frame_at = [&](size_t depth) { return depth == 0 ? abi::kRootFrame : lane.frames[depth - 1]; };
    size_t depth = node.parent == 0 ? 0 : lane.frames.size() + 1;
    for (size_t steps = 0; steps < 3 && depth > steps; steps++) {
      if (frame_at(depth - steps - 1) != caller) continue;
      depth -= steps;
      break;
    }
    apply(process, ring,
          {arena.header().clock, node.frame, static_cast<u32>((lane.base + depth) * TraceEvent::kFrameSize)});
  }
  processes_.erase(ledger);
}

void TraceReader::fill(Profile& profile) {
  std::map<std::pair<u64, u64>, std::string> names;
  for (const Thread& thread : profile.threads) names[{thread.process, thread.id}] = thread.name;
  for (u32 index = 0; index < tracks_; index++) {
    Track& track = recorder_.track(index);
    if (track.kind == ThreadKind::thread) track.name = names[{track.process, track.id}];
  }
  recorder_.fill(profile, frames_);
}

}  // namespace tally::record
