#include "native/solve/summation.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include "base/support/file.h"
#include "base/support/text.h"
#include "native/solve/count_reader.h"
#include "native/solve/graph_check.h"
#include "native/solve/model_metrics.h"
#include "native/solve/solver.h"
#include "native/solve/tree_reader.h"
#include "profile/model/metrics.h"
#include "profile/model/query.h"
#include "profile/model/recordings.h"
#include "profile/model/thread_order.h"

namespace tally::solve {
namespace {

using abi::Note;
using abi::ProcessRecord;

Process process_row(const ProcessPlace& place, const ProcessView& process) {
  const ProcessRecord& record = process.record;
  Process row{place.id != 0 ? place.id : record.pid, place.parent, place.order, place.name};
  if (row.name.empty() && !process.command.empty()) row.name = base_name(process.command[0]);
  if (place.source.read<abi::FileHeader>(0).settings.keeps_arguments) row.command = process.command;
  if (record.state == ProcessRecord::exited) row.exit = exit_text(W_EXITCODE(record.end % 256, 0));
  if (record.state == ProcessRecord::killed) row.exit = exit_text(static_cast<int>(record.end % 127));
  return row;
}

const char* cause_text(Note::Cause cause) {
  switch (cause) {
    case Note::made_writable: return "the program made its code writable";
    case Note::overwritten: return "the program overwrote its code";
    case Note::remapped: return "the program mapped something else over its code";
    case Note::uses_gs: return "the program took the GS segment for itself";
    case Note::no_recorder: return "the recording had ended";
    default: return "there was no address space for more counters";
  }
}

// Whether a thread stopped in the middle of counted code, and no code that is known to be uncounted could have exited.
bool would_see_exit(const ProcessView& process, const Readings& readings) {
  const auto has_foreign_libc = [](const Code& code) { return (code.record.flags & abi::kHasForeignLibc) != 0; };
  return readings.gaps.count(GapKind::cut_off) != 0 && readings.gaps.count(GapKind::unexplained) == 0 &&
         !readings.met_uncounted_code && std::ranges::none_of(process.code, has_foreign_libc);
}

struct PartView {
  abi::PartRecord record{};
  std::vector<std::string> names;
};

PartView read_part(const WindowView& window, u32 offset) {
  constexpr u32 kMaxNamesSize = 4 << 20;
  if (offset == 0) return {};
  const auto record = window.read<abi::PartRecord>(offset);
  std::vector<u8> names(std::min(record.names_size, kMaxNamesSize));
  window.read_into(offset + sizeof record, names);
  return {record, split_at_zeros(names)};
}

u64 node_total(const std::vector<Thread>& threads) {
  u64 total = 0;
  for (const Thread& thread : threads) total += thread.stacks.size() + 1;
  return total;
}

}  // namespace

ProcessModules Summation::identify(const CounterSource& source, const ProcessView& process) {
  return catalog_.identify(process.code, [&](const abi::CodeRecord& code) -> std::shared_ptr<const abi::Graph> {
    if ((code.flags & abi::kStandsAlone) == 0) return graphs_ ? graphs_(code) : nullptr;
    if (code.packed_graph.page == 0) return nullptr;
    return checked_graph(
        unpack_graph(source.read_bytes(code.packed_graph.page * abi::kPageSize, code.packed_graph.size), code.key,
                     source.name()),
        source.name());
  });
}

void Summation::add_threads(std::vector<Thread> threads) {
  nodes_ += node_total(threads);
  std::ranges::move(threads, std::back_inserter(threads_));
  if (nodes_ / 2 <= limits_.max_nodes) return;
  for (const Gap& gap : fold_stacks(threads_, limits_)) total_.gaps.add(gap.kind, gap.detail, gap.count);
  nodes_ = node_total(threads_);
}

// Counters only grow, so the true state between two readings is no further from the first than the second is.
void Summation::check_stillness(const WindowView& window, const abi::Window& header, const ProcessModules& modules,
                                const Readings& first, bool is_running, Gaps& gaps) {
  u64 drift = 0;
  if (is_running) {
    const WindowCopy again(window);
    Readings second;
    read_counts(again, {again.read<abi::Window>(TALLY_WINDOW_HEADER).last_site, abi::kInterruptionsSite}, modules,
                catalog_, second);
    drift = second.activity() - first.activity();
  }
  drift_ += drift;
  if (drift == 0 && header.syscall == 0)
    gaps.add(GapKind::cut_off, is_running ? "its counters were read meanwhile" : "");
}

void Summation::read_window(const ProcessPlace& place, const ProcessView& process, u32 number, bool is_running,
                            Readings& of_process) {
  const WindowView window(place.source, process.windows.at(number));
  const WindowCopy copy(window);
  const auto header = copy.read<abi::Window>(TALLY_WINDOW_HEADER);
  if (header.magic != abi::Window::kMagic) return;
  PartView part = read_part(window, header.part);
  if (part.record.is_toggled != choice_.is_toggled ||
      (choice_.thread_number != 0 && header.thread_number != choice_.thread_number)) {
    return;
  }
  // The copy may name code that was loaded since the process was looked at.
  const ProcessModules modules = identify(place.source, is_running ? ProcessView(place.source, place.page) : process);
  Readings readings;
  read_counts(copy, {header.last_site, abi::kInterruptionsSite}, modules, catalog_, readings);
  Trees trees = header.last_thread != 0 ? read_trees(window, copy, modules) : Trees();
  check_stillness(window, header, modules, readings, is_running, of_process.gaps);
  of_process.gaps.add(
      GapKind::stacks_lost,
      "a thread had no room for more frames, or returned into frames that were not on record (--max-contexts)",
      header.lost_frames);

  MetricReader metrics(measures_, modules, catalog_, trees, readings);
  metrics.read_accounts(window, header, process.record, process.record.heap_peak == heap_peak_);
  const auto key = [](const Sample& sample) { return std::pair(sample.process_page, sample.window); };
  for (const Sample& sample : std::ranges::equal_range(place.samples, std::pair(place.page, number), {}, key)) {
    metrics.read_sample(sample);
  }
  readings.combine();
  const Process row = trees.threads.empty() ? Process() : process_row(place, process);
  for (Thread& thread : trees.threads) {
    thread.process = row.id;
    thread.program = row.name;
  }

  if (!part.names.empty()) {
    if (const abi::PartRecord& runs = part.record; runs.zeroings == place.source.read<abi::FileHeader>(0).zeroings) {
      add_activations(regions_[part.names[0]],
                      {runs.count, runs.is_uneven ? 0 : runs.least, runs.is_uneven ? 0 : runs.greatest});
    }
    std::ranges::sort(part.names);
    Part& sum = parts_[part.names];
    sum.readings.add(readings);
    sum.threads.insert(sum.threads.end(), trees.threads.begin(), trees.threads.end());
  }
  add_threads(std::move(trees.threads));
  if (of_process.modules.empty()) std::swap(of_process.modules, readings.modules);
  of_process.add(readings);
}

// As in a sum of profiles, the peak is that of the process whose heap grew largest.
void Summation::choose_peak(const ProcessView& process) {
  if (process.record.heap_peak < heap_peak_ || process.record.heap_peak == 0) return;
  heap_peak_ = process.record.heap_peak;
  const auto drop_from = [](auto& owners) {
    for (auto& owner : owners)
      std::erase_if(owner.series, [](const Series& series) { return series.metric == "peak_bytes"; });
  };
  drop_from(total_.modules);
  drop_from(threads_);
  for (auto& [names, part] : parts_) {
    drop_from(part.readings.modules);
    drop_from(part.threads);
  }
}

std::vector<std::vector<abi::Extent>> Summation::add_full_windows(const ProcessPlace& place) {
  const ProcessView process(place.source, place.page);
  PartlyRead& read = partly_read_[place.order];
  std::vector<std::vector<abi::Extent>> taken;
  for (const auto& [number, extents] : process.windows) {
    const WindowView window(place.source, extents);
    if (read.windows.contains(number) || !window.is_mapped(0) ||
        window.read<abi::Window>(TALLY_WINDOW_HEADER).is_full == 0)
      continue;
    const ProcessView now(place.source, place.page);
    read.windows.insert(number);
    read_window(place, now, number, false, read.readings);
    taken.push_back(now.windows.at(number));
  }
  return taken;
}

void Summation::add_notes(const ProcessView& process, const ProcessModules& modules, u64 id, Readings& readings) {
  Gaps& gaps = readings.gaps;
  bool has_made_code = false;
  for (const Note& note : process.notes) {
    const ModuleId module = modules.code(note.code).module;
    switch (note.kind) {
      case Note::retired:
        readings.met_uncounted_code = true;
        gaps.add(GapKind::uncounted_code,
                 fmt::format("it ran as it is from the moment that {}", cause_text(note.cause)), 1, module, note.value);
        break;
      case Note::detached:
        gaps.add(GapKind::unexplained,
                 fmt::format("a process went on uncounted from the moment that {}", cause_text(note.cause)));
        break;
      case Note::no_trampolines:
        gaps.add(GapKind::missing_entries, "the system did not let tally write its trampolines", 1, module);
        break;
      case Note::made_code: has_made_code = true; break;
      case Note::uncounted_program:
        gaps.add(GapKind::uncounted_process, "a program that was started where the recorder could not be reached");
        break;
      case Note::child_ended: killing_signals_[{id, static_cast<u32>(note.value)}] = note.code; break;
      case Note::lost_region:
        gaps.add(GapKind::unexplained,
                 "a process had no room for more regions, so some count as the region around them");
        break;
      case Note::preempted:
        gaps.add(GapKind::unexplained,
                 "a signal handler preempted a function, whose rest ran uncounted; record with --returns original");
        break;
      case Note::stale_code:
        gaps.add(GapKind::unexplained,
                 fmt::format("{}, and the system did not let tally follow", cause_text(note.cause)), 1, module,
                 note.value);
    }
  }
  // Only uncounted code can enter generated code unseen.
  if (has_made_code && readings.met_uncounted_code) catalog_.uncounted(abi::CodeRecord::generated);
  for (const ProcessModules::Entry& entry : modules.areas())
    readings.of(entry.module).ran_beside_uncounted_code = readings.met_uncounted_code;
  gaps.add(GapKind::unexplained, "a process ran out of room for its counters, and some counts are lost",
           process.record.has_losses != 0 ? 1 : 0);
}

void Summation::count_instructions(const Readings& readings) {
  for (ModuleId id = 0; id < readings.modules.size(); id++) {
    if (catalog_[id].graph == nullptr || readings.modules[id].is_empty()) continue;
    const auto [share, is_first] = shares_.try_emplace(id, processes_.size() - 1);
    if (is_first) continue;
    const u64 instructions = solve_instruction_total(*catalog_[id].graph, readings.modules[id]);
    share->second.of_others += instructions;
    processes_.back().instructions += instructions;
  }
}

void Summation::add_process(const ProcessPlace& place, bool is_running) {
  const ProcessView process(place.source, place.page);
  if (process.record.state == ProcessRecord::discarded || process.windows.empty()) return;
  PartlyRead read = std::move(partly_read_[place.order]);
  partly_read_.erase(place.order);
  choose_peak(process);
  for (const auto& [number, extents] : process.windows) {
    if (!read.windows.contains(number)) read_window(place, process, number, is_running, read.readings);
  }
  processes_.push_back(process_row(place, process));
  add_notes(process, identify(place.source, process), processes_.back().id, read.readings);
  if (processes_.back().exit.empty() && process.record.state != ProcessRecord::replaced) {
    unseen_ends_.push_back(
        {processes_.size() - 1, process.record.pid, !is_running && would_see_exit(process, read.readings)});
  }
  const auto has_allocator = [](const Code& code) { return (code.record.flags & abi::kHasAllocator) != 0; };
  if (measures_.settings.tracks_heap && !is_running && std::ranges::none_of(process.code, has_allocator)) {
    without_allocator_.insert(processes_.back().name);
  }
  count_instructions(read.readings);
  total_.add(read.readings);
}

// A process that exits without its runtime's knowing has left the copy, by a `ret` to an original address that it had
// put on its stack unnoticed. Nothing else shows that the rest of its run is missing.
void Summation::explain_unseen_ends() {
  for (const UnseenEnd& end : unseen_ends_) {
    Process& row = processes_[end.process];
    bool has_exited = false;
    if (const auto exit = exits_.find(row.id); exit != exits_.end()) {
      row.exit = exit_text(exit->second);
      has_exited = WIFEXITED(exit->second);
    } else if (const auto signal = killing_signals_.find({row.parent, end.own_id}); signal != killing_signals_.end()) {
      has_exited = signal->second == 0;
      if (!has_exited) row.exit = exit_text(static_cast<int>(signal->second % 127));
    }
    if (!has_exited || !end.would_see_exit) continue;
    total_.gaps.add(GapKind::unexplained,
                    fmt::format("{} returned into its original code, and ran uncounted from there to its end; try "
                                "--returns original",
                                row.name));
  }
}

Profile Summation::build_part(Part part, const LeftOutFiles& left_out) const {
  Profile counts = build_profile(catalog_, std::move(part.readings), std::move(part.threads), left_out).profile;
  if (measures_.settings.simulates()) add_derived_model_metrics(counts, catalog_, measures_.settings);
  counts.gaps.clear();
  return counts;
}

BuiltProfile Summation::finish(const LeftOutFiles& left_out, std::vector<Frame> frames, u64 samples) && {
  total_.gaps.add(GapKind::unexplained,
                  fmt::format("threads ran while their counters were read, so a count may be off by about {}",
                              with_separators(drift_)),
                  drift_ != 0 ? 1 : 0);
  explain_unseen_ends();
  for (const auto& [path, file] : left_out) catalog_.uncounted(abi::CodeRecord::file, path);
  BuiltProfile built = build_profile(catalog_, std::move(total_), std::move(threads_), left_out);
  Profile& profile = built.profile;
  list_functions_of(std::move(frames), catalog_, profile);
  profile.metrics = metrics_for(measures_, samples);
  for (const KnownMetric& known : without_allocator_.empty() ? std::span<const KnownMetric>() : known_metrics()) {
    if (known.flag == "--heap") std::ranges::find(profile.metrics, known.name, &Metric::name)->runs_without = 1;
  }
  if (measures_.settings.simulates()) add_derived_model_metrics(profile, catalog_, measures_.settings);
  for (auto& [names, part] : parts_) profile.region_parts.push_back({names, build_part(std::move(part), left_out)});
  for (const auto& [name, runs] : regions_) profile.regions.push_back({name, runs});
  fold_stacks(profile, limits_);
  for (const auto& [module, share] : shares_) {
    processes_[share.first_user].instructions +=
        std::max(instruction_total(profile.modules[module]), share.of_others) - share.of_others;
  }
  profile.processes = std::move(processes_);
  return built;
}

}  // namespace tally::solve
