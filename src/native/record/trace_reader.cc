// Each event says which node of the thread's tree became the innermost frame, and when. Calls and returns are the way
// through the tree from one such node to the next.
#include "native/record/trace_reader.h"

#include <fmt/core.h>

#include <utility>

#include "native/solve/window_view.h"

namespace tally::record {

using abi::TraceEvent;

namespace {

u32 offset_of(TraceEvent event) { return event.node_in_cells * sizeof(abi::Node); }
u32 node_of(TraceEvent event) { return abi::node_index(offset_of(event)); }

u32 last_node_of(std::span<const TraceEvent> events, u32 node_count) {
  u32 last = 0;
  for (const TraceEvent event : events) {
    if (node_of(event) < node_count) last = std::max(last, node_of(event));
  }
  return last;
}

}  // namespace

void TraceReader::learn_nodes(const solve::WindowView& window, const Process& process, u32 count, Ring& ring) {
  std::vector<abi::Node> nodes;
  while (ring.places.size() < count) {
    const auto first = static_cast<u32>(ring.places.size());
    nodes.resize((first < abi::kFirstNodes ? std::min(count, abi::kFirstNodes) : count) - first);
    window.read_into(abi::node_offset(first), {reinterpret_cast<u8*>(nodes.data()), nodes.size() * sizeof(abi::Node)});
    for (const abi::Node& node : nodes) {
      const auto index = static_cast<u32>(ring.places.size());
      u32 parent = abi::node_index(node.parent());
      if (parent >= index || node.key == abi::Node::kExtensionKey || node.frame == abi::kRootFrame ||
          node.frame == abi::kSignalFrame) {
        ring.places.push_back({index, index});
        continue;
      }
      if (node.has(abi::Node::kIsTailCall) && ring.places[parent].is_stub) parent = ring.places[parent].parent;
      const auto [number, is_new] = frame_numbers_.try_emplace(process.modules.frame(node.frame), frames_.size());
      if (is_new) frames_.push_back(number->first);
      ring.places.push_back({parent, ring.places[parent].base, ring.places[parent].depth + 1, number->second,
                             node.has(abi::Node::kIsStub)});
    }
  }
}

[[gnu::always_inline]] inline void TraceReader::move_to(const Ring& ring, Lane& lane, u32 node) {
  const Place* const places = ring.places.data();
  u32 from = lane.node != kNoNode ? lane.node : places[node].base;
  lane.node = node;
  // Returns, and then a single call, need no list of the way down.
  for (; from != node && places[from].depth >= places[node].depth; from = places[from].parent) {
    recorder_.add(lane.track, {ring.clock, 0, EventKind::leave});
  }
  if (from == node) return;
  if (places[node].parent != from) return move_far(ring, lane.track, from, node);
  recorder_.add(lane.track, {ring.clock, places[node].frame, EventKind::enter});
}

void TraceReader::move_far(const Ring& ring, u32 track, u32 from, u32 to) {
  const std::vector<Place>& places = ring.places;
  path_.clear();
  while (from != to) {
    if (places[from].depth >= places[to].depth) {
      from = places[from].parent;
      recorder_.add(track, {ring.clock, 0, EventKind::leave});
    } else {
      path_.push_back(places[to].frame);
      to = places[to].parent;
    }
  }
  for (size_t i = path_.size(); i-- > 0;) recorder_.add(track, {ring.clock, path_[i], EventKind::enter});
}

void TraceReader::switch_to(const Process& process, Ring& ring, u32 context) {
  if (ring.lanes != nullptr) recorder_.add(ring.lanes->back().track, {ring.clock, 0, EventKind::suspend});
  ring.lanes = &ring.contexts[context];
  if (!ring.lanes->empty()) return recorder_.add(ring.lanes->back().track, {ring.clock, 0, EventKind::resume});
  ring.lanes->push_back(
      {recorder_.add_track({process.id, ring.tid, context == 0 ? ThreadKind::thread : ThreadKind::fiber,
                            context == 0 ? "" : fmt::format("fiber {}", context)})});
  tracks_++;
}

TraceReader::Lane& TraceReader::lane_for(const Process& process, Ring& ring, u32 node) {
  std::vector<Lane>& lanes = *ring.lanes;
  const u32 base = ring.places[node].base;
  const auto has_base = [&](const Lane& lane) { return lane.node == kNoNode || ring.places[lane.node].base == base; };
  if (has_base(lanes.back())) return lanes.back();
  if (std::ranges::any_of(lanes, has_base)) {
    while (!has_base(lanes.back())) {
      move_to(ring, lanes.back(), ring.places[lanes.back().node].base);
      ring.handler_tracks.push_back(lanes.back().track);
      lanes.pop_back();
      recorder_.add(lanes.back().track, {ring.clock, 0, EventKind::resume});
    }
    return lanes.back();
  }
  recorder_.add(lanes.back().track, {ring.clock, 0, EventKind::suspend});
  if (ring.handler_tracks.empty()) {
    ring.handler_tracks.push_back(recorder_.add_track(
        {process.id, ring.tid, ThreadKind::interrupt, fmt::format("signal handlers {}", ++ring.handler_track_count)}));
    tracks_++;
  }
  lanes.push_back({ring.handler_tracks.back()});
  ring.handler_tracks.pop_back();
  return lanes.back();
}

// An event holds only the low bits of the clock. It can go back a little: a signal charges the interrupted frame in
// case it never returns, and takes that back if it does.
inline void TraceReader::move_clock(Ring& ring, u64 window_clock) {
  constexpr int kDroppedBits = 64 - TraceEvent::kClockBits;
  const auto distance = [](u64 to, u64 from) { return static_cast<i64>((to - from) << kDroppedBits) >> kDroppedBits; };
  // A thread may sleep for longer than those bits last, but its events are read soon after they were made.
  const i64 elapsed = tick_factor_ != 0
                          ? static_cast<i64>(latest_tick_ - ring.window_clock) + distance(window_clock, latest_tick_)
                          : distance(window_clock, ring.window_clock);
  ring.window_clock += elapsed;
  ring.clock = std::max<i64>(static_cast<i64>(ring.clock) + elapsed, 0);
}

void TraceReader::advance(Ring& ring, u64 window_clock) {
  move_clock(ring, window_clock);
  if (ring.lanes != nullptr) recorder_.advance(ring.lanes->back().track, ring.clock);
}

void TraceReader::apply(Process& process, Ring& ring, TraceEvent event) {
  if (offset_of(event) == TraceEvent::kThreadStart) ring.next_tid = static_cast<u32>(event.clock);
  if (offset_of(event) == TraceEvent::kSwitch) ring.next_context = static_cast<u32>(event.clock);
  const u32 node = node_of(event);
  if (node >= ring.places.size()) return;
  advance(ring, event.clock);
  if (ring.next_tid) {
    const u64 start = tick_factor_ != 0
                          ? first_tick_
                          : process.clocks_at_start.try_emplace(*ring.next_tid, ring.window_clock).first->second;
    ring = {std::move(ring.header), std::move(ring.places), ring.window_clock,
            std::max(ring.window_clock, start) - start, *ring.next_tid};
    switch_to(process, ring, 0);
  }
  if (ring.next_context) switch_to(process, ring, *std::exchange(ring.next_context, {}));
  if (ring.lanes != nullptr) move_to(ring, lane_for(process, ring, node), node);
}

// Nearly every event only moves within the stack that runs. Returns how many such events come first.
size_t TraceReader::apply_plain_events(Ring& ring, std::span<const TraceEvent> events) {
  if (ring.lanes == nullptr || ring.lanes->back().node == kNoNode || ring.next_tid || ring.next_context) return 0;
  const std::span<const Place> places = ring.places;
  Lane lane = ring.lanes->back();
  const u32 base = places[lane.node].base;
  size_t done = 0;
  for (; done < events.size(); done++) {
    const u32 node = node_of(events[done]);
    if (node >= places.size() || places[node].base != base) break;
    move_clock(ring, events[done].clock);
    move_to(ring, lane, node);
  }
  recorder_.advance(lane.track, ring.clock);
  ring.lanes->back() = lane;
  return done;
}

// The window's tree has `nodes` nodes.
void TraceReader::apply_all(const solve::WindowView& window, Process& process, Ring& ring, u32 nodes,
                            std::span<const TraceEvent> events) {
  while (!(events = events.subspan(apply_plain_events(ring, events))).empty()) {
    // The newest node may be only half written, unless an event names it.
    const u32 node = node_of(events.front());
    if (node < nodes && node >= ring.places.size()) learn_nodes(window, process, last_node_of(events, nodes) + 1, ring);
    apply(process, ring, events.front());
    events = events.subspan(1);
  }
}

void TraceReader::refresh(const solve::ProcessPlace& place, Process& process) {
  const auto record = place.source.read<abi::ProcessRecord>(place.page * abi::kPageSize);
  if (process.view && process.view->record.extents.size == record.extents.size &&
      process.view->record.code.size == record.code.size)
    return;
  process.id = place.id != 0 ? place.id : record.pid;
  process.modules = summation_.identify(place.source, process.view.emplace(place.source, place.page));
  for (const auto& [number, extents] : process.view->windows) process.rings[number];
}

bool TraceReader::drain(const CounterFile& file, const solve::ProcessPlace& place, Process& process, u32 window,
                        Ring& ring) {
  const auto view = [&] { return solve::WindowView(place.source, process.view->windows[window]); };
  if (ring.header == nullptr)
    ring.header = std::make_unique<SharedPages>(file.descriptor(), view().file_offset(0), abi::kPageSize);
  auto& header = ring.header->at<abi::Window>(TALLY_WINDOW_HEADER);
  const u64 head = __atomic_load_n(&header.trace_head, __ATOMIC_ACQUIRE);
  const u64 tail = header.trace_tail;
  if (head == tail) return false;
  latest_tick_ = __builtin_ia32_rdtsc();
  // All that the events name was there before they were.
  const u32 nodes = std::min(header.nodes, abi::kMaxNodes);
  refresh(place, process);
  const solve::WindowView source = view();
  // In pieces that stay in the processor's cache.
  constexpr u64 kPiece = 2 * TALLY_RING_STRIDE;
  for (u64 done = 0, all = std::min<u64>(head - tail, TALLY_RING_SIZE); done < all;) {
    const u64 place_in_ring = (tail + done) % TALLY_RING_SIZE;
    const u64 size = std::min(all - done, kPiece - place_in_ring % kPiece);
    events_.resize(recorder_.is_full() ? 0 : size / sizeof(TraceEvent));
    source.read_into(TALLY_RING + place_in_ring,
                     {reinterpret_cast<u8*>(events_.data()), events_.size() * sizeof(TraceEvent)});
    done += size;
    __atomic_store_n(&header.trace_tail, tail + done, __ATOMIC_RELEASE);
    apply_all(source, process, ring, nodes, events_);
  }
  return true;
}

bool TraceReader::read(const CounterFile& file) {
  bool has_read = false;
  for (const solve::ProcessPlace& place : file.processes()) {
    Process& process = processes_[place.order];
    refresh(place, process);
    for (auto& [window, ring] : process.rings) has_read |= drain(file, place, process, window, ring);
  }
  return has_read;
}

void TraceReader::finish(const CounterFile& file) {
  read(file);
  for (const solve::ProcessPlace& place : file.processes()) {
    for (auto& [window, ring] : processes_[place.order].rings) {
      if (ring.header == nullptr || recorder_.is_full() || tick_factor_ != 0) continue;
      advance(ring, ring.header->at<abi::Window>(TALLY_WINDOW_HEADER).clock);
    }
    processes_.erase(place.order);
  }
}

void TraceReader::fill(Profile& profile) {
  std::map<std::pair<u64, u64>, std::string> names;
  for (const Thread& thread : profile.threads) names[{thread.process, thread.id}] = thread.name;
  for (u32 index = 0; index < tracks_; index++) {
    Track& track = recorder_.track(index);
    if (track.kind == ThreadKind::thread) track.name = names[{track.process, track.id}];
  }
  recorder_.fill(profile, frames_);
  if (tick_factor_ != 0) profile.timeline.instructions_per_second = (u64{1'000'000'000} << 32) / tick_factor_;
}

}  // namespace tally::record
