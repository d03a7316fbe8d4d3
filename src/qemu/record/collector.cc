#include "qemu/record/collector.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/support/error.h"
#include "profile/names/names.h"

namespace tally::guest {
namespace {

constexpr useconds_t kPause = 1000;
constexpr int kPausesOfSleep = 50;
constexpr int kMaxPauses = 3000;  // a busy machine may leave QEMU without a CPU for long

bool is_running(const Ledger& ledger) { return !ledger.status.ended && ledger.status.replaced_by[0] == '\0'; }

bool is_at_rest(Ledger& ledger) {
  return !is_running(ledger) ||
         std::ranges::all_of(ledger.cpus.used(), [](const CpuRow& cpu) { return cpu.resting.load(); });
}

// Runs that are still open have no cost yet, but the mean includes what they have run so far.
Activations activations_of(const ContextRow& context, u64 weight) {
  if (context.started == 0) return {};
  const u64 open = context.started - context.finished;
  const u64 mean = weight / context.started;
  const u64 open_mean = open > 0 && weight > context.total ? (weight - context.total + open - 1) / open : 0;
  return {context.started, context.finished > 0 ? std::min(context.least, mean) : mean,
          std::max(context.greatest, open_mean)};
}

}  // namespace

Collector::Collector(const RecordingSettings& settings, const TemporaryFolder& folder)
    : settings_(settings), folder_(folder) {
  if (settings.trace) timeline_.emplace(trace::Limits{settings.trace_limit(), settings.trace_min});
}

Collector::~Collector() {
  release();
  for (const Process& process : processes_) {
    process.ledger->status.unwanted = true;
    munmap(process.ledger, sizeof(Ledger));
  }
}

void Collector::add_guest_file(const std::string& path) {
  modules_.add(path);
  guest_files_ = modules_.size();
}

bool Collector::poll() {
  for (const std::string& name : folder_.file_names()) {
    if (!name.ends_with(kLedgerSuffix)) continue;
    const std::string path = folder_.path() + "/" + name;
    const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    unlink(path.c_str());
    processes_.push_back({map_ledger(file)});
    if (!processes_.back().ledger->status.is_child) std::swap(processes_.front(), processes_.back());
  }
  bool is_busy = false;
  for (Process& process : processes_) {
    if (process.ledger->status.failed) fail("{}", process.ledger->status.failure);
    // Process ids are reused, so one that is found free is not trusted again.
    if (!process.ledger->status.ended && kill(process.ledger->status.process, 0) != 0)
      process.ledger->status.ended = true;
    is_busy |= read_events(process);
  }
  return is_busy;
}

bool Collector::read_events(Process& process) {
  if (!timeline_) return false;
  EventRing& ring = process.ledger->ring;
  const u64 start = ring.read;
  const u64 end = ring.written;
  for (u64 i = start; i < end && !timeline_->is_full(); i++) {
    auto [lane, event] = ring.events[i % EventRing::kSize];
    while (process.frames.size() <= event.frame) {
      const Frame frame = frame_of(process, static_cast<u32>(process.frames.size()));
      process.frames.push_back(frame_numbers_.try_emplace(frame, frame_numbers_.size()).first->second);
    }
    if (event.kind == EventKind::enter) event.frame = process.frames[event.frame];
    timeline_->add(track_of(process, lane), event);
  }
  ring.read = end;
  if (timeline_->is_full()) process.ledger->status.unwanted = true;
  return end - start > EventRing::kSize / 8;
}

// Under -icount QEMU does not report that a CPU sleeps, so one that stands still for a while is taken to.
void Collector::hold() {
  const bool is_user_mode = first_ledger()->status.is_user_mode;
  for (int pauses = 0; pauses < (is_user_mode ? kMaxPauses : kPausesOfSleep); pauses++) {
    poll();
    for (const Process& process : processes_) {
      process.ledger->status.hold = true;
      for (CpuRow& cpu : process.ledger->cpus.used()) cpu.check_at = 0;
    }
    if (std::ranges::all_of(processes_, [](const Process& process) { return is_at_rest(*process.ledger); })) return;
    usleep(kPause);
  }
}

void Collector::release() {
  for (const Process& process : processes_) process.ledger->status.hold = false;
}

bool Collector::signal_running(int signal_number) {
  bool any = false;
  for (const Process& process : processes_) {
    if (!is_running(*process.ledger)) continue;
    kill(process.ledger->status.process, signal_number);
    process.ledger->status.ended = signal_number == SIGKILL;
    any = true;
  }
  return any;
}

Snapshot Collector::take_snapshot(Process& process) {
  for (int attempt = 1;; attempt++) {
    read_events(process);
    Snapshot snapshot(*process.ledger);
    if (attempt == kMaxPauses || snapshot.imbalance() == 0 || !is_running(*process.ledger)) return snapshot;
    usleep(kPause);
  }
}

Profile Collector::collect() {
  hold();
  std::vector<Snapshot> snapshots;
  for (Process& process : processes_) {
    snapshots.push_back(take_snapshot(process));
    read_events(process);
  }
  release();

  Profile profile;
  std::map<ModuleId, ModuleCounts> counts;
  for (size_t i = 0; i < snapshots.size(); i++) {
    if (snapshots[i].imbalance() != 0) {
      snapshots[i].rebalance();
      profile.gaps.push_back({.kind = GapKind::cut_off, .detail = "QEMU ended in the middle of a block", .count = 1});
    }
    add_counts(processes_[i], snapshots[i], counts);
    add_threads(processes_[i], snapshots[i], profile);
    add_gaps(processes_[i], profile);
  }
  for (ModuleId id = 0; id < modules_.size(); id++) {
    Module& module = profile.modules.emplace_back(modules_.identity(id));
    module.architecture = first_ledger()->status.architecture;
    module.is_program = id + 1 == guest_files_;
    counts[id].fill(module, id, modules_.image(id));
  }
  if (timeline_) {
    std::vector<Frame> frames(frame_numbers_.size());
    for (const auto& [frame, number] : frame_numbers_) frames[number] = frame;
    timeline_->fill(profile, std::move(frames));
  }
  return profile;
}

ModuleId Collector::module_of(Process& process, u32 image) {
  if (process.modules.size() <= image) process.modules.resize(image + 1, kNoModule);
  ModuleId& id = process.modules[image];
  if (id == kNoModule) id = modules_.add(process.ledger->images.rows[image].path);
  return id;
}

Frame Collector::frame_of(Process& process, u32 function) {
  const FunctionRow& row = process.ledger->functions.rows[function];
  return row.image == kNone ? Frame{} : Frame{module_of(process, row.image), row.address};
}

u32 Collector::track_of(Process& process, u32 lane) {
  if (process.tracks.size() <= lane) process.tracks.resize(lane + 1, kNone);
  u32& track = process.tracks[lane];
  if (track != kNone) return track;
  const LaneRow& row = process.ledger->lanes.rows[lane];
  Thread thread = identify(process, process.ledger->contexts.rows[row.context]);
  if (row.ordinal > 0) thread.name += fmt::format(" ({})", row.ordinal + 1);
  return track = timeline_->add_track({thread.process, thread.id, thread.kind, thread.name});
}

Thread Collector::identify(Process& process, const ContextRow& context) {
  const Status& status = process.ledger->status;
  Thread thread{status.is_user_mode ? static_cast<u64>(status.process) : 0, context.id, context.kind};
  if (context.function != kNone) {
    const Frame frame = frame_of(process, context.function);
    const Image* image = modules_.image(frame.module);
    thread.name =
        function_name({frame.address, 0, std::string(image != nullptr ? image->symbol_at(frame.address) : "")});
  } else if (context.kind != ThreadKind::thread) {
    thread.name = "[other tasks]";
  } else {
    thread.name = status.is_user_mode ? base_name(modules_.identity(0).path) : "startup";
  }
  return thread;
}

void Collector::add_counts(Process& process, const Snapshot& snapshot, std::map<ModuleId, ModuleCounts>& counts) {
  for (const BlockRow& block : snapshot.blocks) {
    if (block.count == 0) continue;
    const std::span steps(&process.ledger->steps.rows[block.first_step], block.steps);
    counts[module_of(process, block.image)].add_block(block.address, steps, block.count);
  }
  for (const EdgeRow& edge : snapshot.edges) {
    if (edge.count == 0) continue;
    const ModuleId to = module_of(process, edge.to_image);
    const ModuleId from = edge.from_image != kNone ? module_of(process, edge.from_image) : kNoModule;
    if (from != kNoModule) counts[from].add_edge({edge.from, edge.to, edge.count, to, edge.kind, edge.indirect}, from);
    if (from == to && edge.kind == EdgeKind::fall_through) continue;
    const bool is_local_jump = from == to && edge.kind == EdgeKind::jump;
    counts[to].add_arrival(edge.to, is_local_jump ? std::optional(edge.from) : std::nullopt, edge.count);
  }
  for (u32 function = 1; function < process.ledger->functions.size; function++) {
    const Frame frame = frame_of(process, function);
    counts[frame.module].add_function(frame.address);
  }
}

void Collector::add_threads(Process& process, const Snapshot& snapshot, Profile& profile) {
  std::vector<Thread> threads(snapshot.contexts.size());
  std::vector<u64> weights(threads.size());
  std::vector<u32> places;  // of each node in its thread
  for (const NodeRow& node : snapshot.nodes) {
    std::vector<StackNode>& stacks = threads[node.context].stacks;
    places.push_back(static_cast<u32>(stacks.size()));
    const u32 parent = node.parent == kNone ? kNoNode : places[node.parent];
    stacks.push_back({frame_of(process, node.function), parent, node.calls, node.self});
    weights[node.context] += node.self;
  }
  for (size_t i = 0; i < threads.size(); i++) {
    if (const u32 open = snapshot.contexts[i].open_node; open < places.size()) threads[i].open_node = places[open];
  }
  for (const Snapshot::Cpu& cpu : snapshot.cpus) {
    threads[snapshot.nodes[cpu.node].context].open_node = places[cpu.node];
    if (timeline_ && cpu.lane != kNone) timeline_->advance(track_of(process, cpu.lane), cpu.clock);
  }
  for (size_t i = 0; i < threads.size(); i++) {
    if (weights[i] == 0) continue;
    Thread& thread = profile.threads.emplace_back(identify(process, snapshot.contexts[i]));
    thread.stacks = std::move(threads[i].stacks);
    thread.open_node = threads[i].open_node;
    thread.activations = activations_of(snapshot.contexts[i], weights[i]);
  }
}

void Collector::add_gaps(Process& process, Profile& profile) {
  const Status& status = process.ledger->status;
  const auto add = [&](GapKind kind, u64 count, std::string detail) {
    if (count > 0) profile.gaps.push_back({.kind = kind, .detail = std::move(detail), .count = count});
  };
  add(GapKind::unexplained, status.unexplained,
      "the guest made a jump that fits no rule, so stacks and calls may be off; instruction counts hold");
  add(GapKind::stacks_folded, status.folded_calls,
      fmt::format("more than {} call paths; raise --max-nodes", std::min<u64>(settings_.max_nodes, kMaxNodes)));
  add(GapKind::stacks_folded, status.folded_contexts,
      fmt::format("more than {} tasks or nested interrupts; raise --max-contexts", settings_.max_contexts));
  add(GapKind::uncounted_process, status.replaced_by[0] != '\0' ? 1 : 0, status.replaced_by);
  add(GapKind::still_running, is_running(*process.ledger) ? 1 : 0, "the guest");
}

}  // namespace tally::guest
