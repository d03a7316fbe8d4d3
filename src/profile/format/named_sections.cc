// The sections that are plain tables. Each writer is followed by its reader, and docs/file-format.md lists their
// columns.
#include <array>
#include <utility>

#include "base/support/error.h"
#include "base/support/huge_pages.h"
#include "profile/format/fields.h"
#include "profile/format/named_sections.h"
#include "profile/model/normalize.h"

namespace tally::format {
namespace {

struct Sink {
  const Profile& profile;
  StringPoolWriter& strings;
};

struct Source {
  const Container& file;
  Profile& profile;
  StringPoolReader& strings;
  std::string_view name;
};

using OneColumn = std::array<ByteWriter, 1>;

void write_strings(Sink sink, ByteWriter& out, const std::vector<std::string>& list) {
  out.uleb(list.size());
  for (const std::string& text : list) sink.strings.write(out, text);
}

std::vector<std::string> read_strings(Source source, ByteReader& in) {
  std::vector<std::string> list(read_row_count(in, in, source.name));
  for (std::string& text : list) text = source.strings.read(in);
  return list;
}

void write_activations(ByteWriter& out, const Activations& activations) {
  for (const u64 number : {activations.count, activations.least, activations.greatest}) out.uleb(number);
}

Activations read_activations(ByteReader& in) { return {in.uleb(), in.uleb(), in.uleb()}; }

bool read_flag(ByteReader& in) { return (in.uleb() & 1) != 0; }

PackedSection pack_run(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  out.uleb(sink.profile.runs);
  out.uleb(sink.profile.commands.size());
  for (const std::vector<std::string>& command : sink.profile.commands) write_strings(sink, out, command);
  for (const Label& label : sink.profile.labels) {
    sink.strings.write(out, label.key);
    sink.strings.write(out, label.value);
  }
  return pack_section(SectionKind::run, columns);
}

void read_run(Source source, Columns& columns) {
  ByteReader in = columns.next();
  source.profile.runs = in.uleb();
  source.profile.commands.resize(read_row_count(in, in, source.name));
  for (std::vector<std::string>& command : source.profile.commands) command = read_strings(source, in);
  while (!in.at_end()) source.profile.labels.push_back({source.strings.read(in), source.strings.read(in)});
}

PackedSection pack_modules(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  for (const Module& module : sink.profile.modules) {
    for (const auto* text : {&module.path, &module.build_id, &module.content_hash}) sink.strings.write(out, *text);
    write_enum(out, module.architecture);
    out.uleb(module.is_program ? 1 : 0);
    sink.strings.write(out, module.code_hash);
    write_strings(sink, out, module.other_paths);
  }
  return pack_section(SectionKind::modules, columns);
}

void read_modules(Source source, Columns& columns) {
  for (ByteReader in = columns.next(); !in.at_end();) {
    Module& module = source.profile.modules.emplace_back();
    for (auto* text : {&module.path, &module.build_id, &module.content_hash}) *text = source.strings.read(in);
    module.architecture = read_enum<Architecture>(in, source.name, "architecture");
    module.is_program = read_flag(in);
    if (source.file.version() == 1) continue;
    module.code_hash = source.strings.read(in);
    module.other_paths = read_strings(source, in);
  }
}

PackedSection pack_attributes(Sink sink) {
  std::array<ByteWriter, 4> columns;
  auto& [rows, addresses, keys, values] = columns;
  for (const Module& module : sink.profile.modules) {
    rows.uleb(module.attributes.size());
    u64 previous = 0;
    for (const Attribute& attribute : module.attributes) {
      addresses.uleb(attribute.address - std::exchange(previous, attribute.address));
      sink.strings.write(keys, attribute.key);
      sink.strings.write(values, attribute.value);
    }
  }
  return pack_section(SectionKind::attributes, columns);
}

void read_attributes(Source source, Columns& columns) {
  auto [rows, addresses, keys, values] = columns.next<4>();
  for (Module& module : source.profile.modules) {
    module.attributes.resize(read_row_count(rows, values, source.name));
    u64 address = 0;
    for (Attribute& attribute : module.attributes) {
      address += addresses.uleb();
      attribute = {address, source.strings.read(keys), source.strings.read(values)};
    }
  }
}

template <typename ThreadOrTrack>
void write_identity(Sink sink, ByteWriter& out, const ThreadOrTrack& thread) {
  out.uleb(thread.process);
  out.uleb(thread.id);
  write_enum(out, thread.kind);
  sink.strings.write(out, thread.name);
}

template <typename ThreadOrTrack>
ThreadOrTrack read_identity(Source source, ByteReader& in) {
  return {in.uleb(), in.uleb(), read_enum<ThreadKind>(in, source.name, "thread kind"), source.strings.read(in)};
}

PackedSection pack_threads(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  for (const Thread& thread : sink.profile.threads) {
    write_identity(sink, out, thread);
    out.uleb(thread.stacks.size());
    write_optional_index(out, thread.open_node);
    write_activations(out, thread.activations);
    sink.strings.write(out, thread.program);
    out.uleb(thread.figures.size());
    for (const Figure& figure : thread.figures) {
      sink.strings.write(out, figure.name);
      out.uleb(figure.value);
      out.uleb(figure.is_greatest ? 1 : 0);
      write_frame(out, figure.place);
    }
  }
  return pack_section(SectionKind::threads, columns);
}

void read_threads(Source source, Columns& columns) {
  constexpr u64 kLeastNodeSize = 4;
  u64 nodes_left = 0;
  for (const auto& section : source.file.all(SectionKind::stacks)) nodes_left += section.unpacked_size / kLeastNodeSize;
  for (ByteReader in = columns.next(); !in.at_end();) {
    Thread& thread = source.profile.threads.emplace_back(read_identity<Thread>(source, in));
    thread.stacks =
        vector_in_huge_pages<StackNode>(read_below(in, std::min<u64>(nodes_left + 1, kNoNode), source.name));
    nodes_left -= thread.stacks.size();
    thread.open_node = read_optional_index(in, source.name);
    thread.activations = read_activations(in);
    if (source.file.version() == 1) continue;
    thread.program = source.strings.read(in);
    thread.figures.resize(read_row_count(in, in, source.name));
    for (Figure& figure : thread.figures) {
      figure = {source.strings.read(in), in.uleb(), read_flag(in), read_frame(in, source.name)};
    }
  }
}

PackedSection pack_timeline(Sink sink) {
  const Timeline& timeline = sink.profile.timeline;
  std::array<ByteWriter, 3> columns;
  auto& [frames, tracks, chunks] = columns;
  frames.uleb(timeline.instructions_per_second);
  for (const Frame frame : timeline.frames) write_frame(frames, frame);
  for (const Track& track : timeline.tracks) {
    write_identity(sink, tracks, track);
    tracks.uleb(track.chunks.size());
    for (const std::vector<u8>& chunk : track.chunks) {
      tracks.uleb(chunk.size());
      chunks.append(chunk);
    }
  }
  return pack_section(SectionKind::timeline, columns);
}

void read_timeline(Source source, Columns& columns) {
  Timeline& timeline = source.profile.timeline;
  auto [frames, tracks, chunks] = columns.next<3>();
  if (!frames.at_end()) timeline.instructions_per_second = frames.uleb();
  while (!frames.at_end()) timeline.frames.push_back(read_frame(frames, source.name));
  while (!tracks.at_end()) {
    Track& track = timeline.tracks.emplace_back(read_identity<Track>(source, tracks));
    track.chunks.resize(read_row_count(tracks, tracks, source.name));
    for (std::vector<u8>& chunk : track.chunks) {
      const Bytes bytes = chunks.take(tracks.uleb());
      chunk.assign(bytes.begin(), bytes.end());
    }
  }
}

PackedSection pack_gaps(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  for (const Gap& gap : sink.profile.gaps) {
    write_enum(out, gap.kind);
    write_frame(out, {gap.module, gap.address});
    sink.strings.write(out, gap.detail);
    out.uleb(gap.count);
  }
  return pack_section(SectionKind::gaps, columns);
}

void read_gaps(Source source, Columns& columns) {
  for (ByteReader in = columns.next(); !in.at_end();) {
    const auto kind = read_enum<GapKind>(in, source.name, "gap kind");
    const Frame place = read_frame(in, source.name);
    source.profile.gaps.push_back({kind, place.module, place.address, source.strings.read(in), in.uleb()});
  }
}

PackedSection pack_metrics(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  for (const Metric& metric : sink.profile.metrics) {
    sink.strings.write(out, metric.name);
    sink.strings.write(out, metric.unit);
    write_enum(out, metric.kind);
    out.uleb(metric.is_peak ? 1 : 0);
    out.uleb(metric.is_per_function ? 1 : 0);
    out.uleb(metric.samples);
    out.uleb(metric.runs_without);
  }
  return pack_section(SectionKind::metrics, columns);
}

void read_metrics(Source source, Columns& columns) {
  for (ByteReader in = columns.next(); !in.at_end();) {
    source.profile.metrics.push_back({source.strings.read(in), source.strings.read(in),
                                      read_enum<MetricKind>(in, source.name, "metric kind"), read_flag(in),
                                      read_flag(in), in.uleb(), in.uleb()});
  }
}

// The owners of series are numbered: first the modules, then the threads.
PackedSection pack_series(Sink sink) {
  std::array<ByteWriter, 3> columns;
  u64 owner = 0;
  const auto write = [&](const std::vector<Series>& list) {
    auto& [heads, places, values] = columns;
    for (const Series& series : list) {
      heads.uleb(owner);
      sink.strings.write(heads, series.metric);
      sink.strings.write(heads, series.system_call);
      heads.uleb(series.rows.size());
      u64 previous = 0;
      for (const Series::Row& row : series.rows) {
        places.uleb(row.place - std::exchange(previous, row.place));
        values.uleb(row.value);
      }
    }
    owner++;
  };
  for (const Module& module : sink.profile.modules) write(module.series);
  for (const Thread& thread : sink.profile.threads) write(thread.series);
  return pack_section(SectionKind::series, columns);
}

void read_series(Source source, Columns& columns) {
  std::vector<Module>& modules = source.profile.modules;
  std::vector<Thread>& threads = source.profile.threads;
  for (auto [heads, places, values] = columns.next<3>(); !heads.at_end();) {
    const u64 owner = read_below(heads, modules.size() + threads.size(), source.name);
    std::vector<Series>& list = owner < modules.size() ? modules[owner].series : threads[owner - modules.size()].series;
    Series& series = list.emplace_back(Series{source.strings.read(heads), source.strings.read(heads)});
    series.rows.resize(read_row_count(heads, values, source.name));
    u64 place = 0;
    for (Series::Row& row : series.rows) row = {place += places.uleb(), values.uleb()};
  }
}

PackedSection pack_folded(Sink sink) {
  std::array<ByteWriter, 4> columns;
  auto& [heads, callers, callees, counts] = columns;
  for (size_t thread = 0; thread < sink.profile.threads.size(); thread++) {
    const std::vector<FoldedTotal>& totals = sink.profile.threads[thread].folded;
    if (totals.empty()) continue;
    heads.uleb(thread);
    heads.uleb(totals.size());
    for (const FoldedTotal& total : totals) {
      write_frame(callers, total.caller);
      write_frame(callees, total.callee);
      for (const u64 count : {total.calls, total.inclusive, total.self}) counts.uleb(count);
    }
  }
  return pack_section(SectionKind::folded, columns);
}

void read_folded(Source source, Columns& columns) {
  for (auto [heads, callers, callees, counts] = columns.next<4>(); !heads.at_end();) {
    Thread& thread = source.profile.threads[read_below(heads, source.profile.threads.size(), source.name)];
    for (u64 left = heads.uleb(); left > 0; left--) {
      thread.folded.push_back({read_frame(callers, source.name), read_frame(callees, source.name), counts.uleb(),
                               counts.uleb(), counts.uleb()});
    }
  }
}

PackedSection pack_processes(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  for (const Process& process : sink.profile.processes) {
    for (const u64 number : {process.id, process.parent, process.order}) out.uleb(number);
    sink.strings.write(out, process.name);
    write_strings(sink, out, process.command);
    sink.strings.write(out, process.exit);
    out.uleb(process.instructions);
  }
  return pack_section(SectionKind::processes, columns);
}

void read_processes(Source source, Columns& columns) {
  for (ByteReader in = columns.next(); !in.at_end();) {
    source.profile.processes.push_back({in.uleb(), in.uleb(), in.uleb(), source.strings.read(in),
                                        read_strings(source, in), source.strings.read(in), in.uleb()});
  }
}

PackedSection pack_recordings(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  for (const Run& run : sink.profile.recordings) {
    sink.strings.write(out, run.id);
    out.uleb(run.snapshot);
    out.uleb(run.since);
    sink.strings.write(out, run.exit);
  }
  return pack_section(SectionKind::recordings, columns);
}

void read_recordings(Source source, Columns& columns) {
  for (ByteReader in = columns.next(); !in.at_end();) {
    source.profile.recordings.push_back({source.strings.read(in), in.uleb(), in.uleb(), source.strings.read(in)});
  }
}

PackedSection pack_regions(Sink sink) {
  std::array<ByteWriter, 2> columns;
  auto& [regions, parts] = columns;
  for (const Region& region : sink.profile.regions) {
    sink.strings.write(regions, region.name);
    write_activations(regions, region.activations);
  }
  for (const RegionPart& part : sink.profile.region_parts) write_strings(sink, parts, part.regions);
  return pack_section(SectionKind::regions, columns);
}

void read_regions(Source source, Columns& columns) {
  auto [regions, parts] = columns.next<2>();
  while (!regions.at_end()) source.profile.regions.push_back({source.strings.read(regions), read_activations(regions)});
  for (size_t left = source.file.all(SectionKind::region_part).size(); left > 0; left--) {
    source.profile.region_parts.push_back({read_strings(source, parts)});
  }
  if (!parts.at_end()) fail_damaged(source.name);
}

struct Codec {
  SectionKind kind;
  PackedSection (*pack)(Sink);
  void (*read)(Source, Columns&);
};

constexpr Codec kCodecs[] = {
    {SectionKind::run, pack_run, read_run},
    {SectionKind::modules, pack_modules, read_modules},
    {SectionKind::attributes, pack_attributes, read_attributes},
    {SectionKind::threads, pack_threads, read_threads},
    {SectionKind::timeline, pack_timeline, read_timeline},
    {SectionKind::gaps, pack_gaps, read_gaps},
    {SectionKind::metrics, pack_metrics, read_metrics},
    {SectionKind::series, pack_series, read_series},
    {SectionKind::folded, pack_folded, read_folded},
    {SectionKind::processes, pack_processes, read_processes},
    {SectionKind::recordings, pack_recordings, read_recordings},
    {SectionKind::regions, pack_regions, read_regions},
};

}  // namespace

std::vector<PackedSection> pack_named_sections(const Profile& profile, StringPoolWriter& strings) {
  std::vector<PackedSection> sections;
  for (const Codec& codec : kCodecs) {
    if (codec.kind == SectionKind::timeline && profile.timeline == Timeline{}) continue;
    strings.start_section();
    PackedSection section = codec.pack({profile, strings});
    if (section.unpacked_size > 0) sections.push_back(std::move(section));
  }
  sections.push_back(strings.pack());
  return sections;
}

void read_named_sections(const Container& file, Profile& profile) {
  StringPoolReader strings(file);
  for (const Codec& codec : kCodecs) {
    Columns columns = file.unpack(codec.kind);
    strings.start_section();
    codec.read({file, profile, strings, file.name()}, columns);
  }
}

void normalize_read_profile(Profile& profile, std::string_view name) {
  try {
    normalize(profile);
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
}

}  // namespace tally::format
