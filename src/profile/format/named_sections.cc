// The small tables, which all refer to the pool of strings. Each writer is followed by its reader.
#include <array>
#include <utility>

#include "base/support/error.h"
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

PackedSection pack_run(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  out.uleb(sink.profile.runs);
  out.uleb(sink.profile.commands.size());
  for (const std::vector<std::string>& command : sink.profile.commands) {
    out.uleb(command.size());
    for (const std::string& word : command) sink.strings.write(out, word);
  }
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
  for (std::vector<std::string>& command : source.profile.commands) {
    command.resize(read_row_count(in, in, source.name));
    for (std::string& word : command) word = source.strings.read(in);
  }
  while (!in.at_end()) source.profile.labels.push_back({source.strings.read(in), source.strings.read(in)});
}

PackedSection pack_modules(Sink sink) {
  OneColumn columns;
  auto& [out] = columns;
  for (const Module& module : sink.profile.modules) {
    for (const auto* text : {&module.path, &module.build_id, &module.content_hash}) sink.strings.write(out, *text);
    write_enum(out, module.architecture);
    out.uleb(module.is_program ? 1 : 0);
  }
  return pack_section(SectionKind::modules, columns);
}

void read_modules(Source source, Columns& columns) {
  for (ByteReader in = columns.next(); !in.at_end();) {
    Module& module = source.profile.modules.emplace_back();
    for (auto* text : {&module.path, &module.build_id, &module.content_hash}) *text = source.strings.read(in);
    module.architecture = read_enum<Architecture>(in, source.name, "architecture");
    module.is_program = (in.uleb() & 1) != 0;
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
    out.uleb(thread.activations.count);
    out.uleb(thread.activations.least);
    out.uleb(thread.activations.greatest);
  }
  return pack_section(SectionKind::threads, columns);
}

void read_threads(Source source, Columns& columns) {
  constexpr u64 kLeastNodeSize = 4;
  u64 nodes_left = 0;
  for (const auto& section : source.file.all(SectionKind::stacks)) nodes_left += section.unpacked_size / kLeastNodeSize;
  for (ByteReader in = columns.next(); !in.at_end();) {
    Thread& thread = source.profile.threads.emplace_back(read_identity<Thread>(source, in));
    thread.stacks.resize(read_below(in, std::min<u64>(nodes_left + 1, kNoNode), source.name));
    nodes_left -= thread.stacks.size();
    thread.open_node = read_optional_index(in, source.name);
    thread.activations = {in.uleb(), in.uleb(), in.uleb()};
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
};

}  // namespace

std::vector<PackedSection> pack_named_sections(const Profile& profile, StringPoolWriter& strings) {
  std::vector<PackedSection> sections;
  for (const Codec& codec : kCodecs) {
    if (codec.kind == SectionKind::timeline && profile.timeline == Timeline{}) continue;
    strings.start_section();
    sections.push_back(codec.pack({profile, strings}));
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
