// Version 1 handed its file out in chunks of 256 KiB, and kept its lists in arrays of fixed size. Its counters, sites
// and tables are laid out as today's, and its graphs nearly so. The structures here are frozen: they describe released
// files.
#include "native/solve/version1.h"

#include <cstring>
#include <utility>

#include "native/solve/count_reader.h"
#include "native/solve/graph_check.h"
#include "native/solve/profile_builder.h"
#include "profile/model/recordings.h"

namespace tally::solve {
namespace {

constexpr u64 kChunk = 0x40000;
constexpr u32 kPagesInChunk = kChunk / abi::kPageSize;
constexpr u32 kWindowHeader = 0x40000;
constexpr u32 kNodes = 0x40000000;

struct FileHeader {
  u64 magic;
  u32 version, used_chunks, chunks, process_chunk;
};

struct CodeRow {
  abi::CodeRecord::Kind kind;
  u32 path;
  u64 base;
  abi::ModuleKey key;
  u32 flags, area, area_size, sites, graph_chunk, graph_size;
};

struct ProcessHeader {
  static constexpr u32 kMaxCode = 8192;
  static constexpr u32 kTextSize = 500'000;

  u32 previous, pid, outer_pid, last_window_chunk, has_ended, has_losses, command, command_size, code_count, text_size;
  // kMaxCode rows of code follow, and then the text.
};

struct WindowHeader {
  static constexpr u32 kMaxExtents = 4096;
  static constexpr u32 kExtentsOffset = 228;

  i64 clock;  // the instructions of the open node that are not yet in it
  u32 node;
  u8 is_idle;
  alignas(64) u64 trace_tail;
  alignas(64) u32 previous_chunk;
  u32 last_site, last_thread, nodes, folds, summed_threads, lost_stacks;
  abi::Site interruptions;
  abi::Slot scratch;
  u32 extent_count;
};
static_assert(offsetof(WindowHeader, extent_count) + sizeof(u32) == WindowHeader::kExtentsOffset);

struct Extent {
  u16 first, count;
  u32 file_chunk;
};

struct Node {
  u32 frame, parent;
  u64 self, calls;
  u8 rest[40];
};

struct ThreadRecord {
  u32 previous, tid, root, open_node;
  char name[16];
};

// Today's header has more fields at its end, and two of the old values in its tables mean something else now.
std::vector<u8> upgrade_graph(Bytes old, const std::string& name) {
  constexpr size_t kOldHeaderSize = offsetof(abi::Graph, function_flags);
  constexpr size_t kGrowth = sizeof(abi::Graph) - kOldHeaderSize;
  constexpr auto kOpening = static_cast<abi::Span::State>(6);
  constexpr auto kToOriginal = static_cast<abi::SiteKind>(5);
  const Bytes old_header = slice(old, 0, kOldHeaderSize, name);
  std::vector<u8> bytes(old_header.begin(), old_header.end());
  bytes.resize(sizeof(abi::Graph));
  bytes.insert(bytes.end(), old.begin() + kOldHeaderSize, old.end());
  auto& graph = *reinterpret_cast<abi::Graph*>(bytes.data());
  const auto move = [](auto&... arrays) { ((arrays.distance += kGrowth), ...); };
  move(graph.blocks, graph.pieces, graph.spans, graph.functions, graph.units, graph.members, graph.tables,
       graph.table_targets, graph.sites, graph.potentials, graph.unpatched, graph.text);
  checked_graph(bytes, name);
  for (const abi::Span& span : graph.spans) {
    if (span.state == kOpening) const_cast<abi::Span&>(span).state = abi::Span::arrived;
  }
  for (const abi::SiteOrigin& site : graph.sites) {
    if (site.kind == kToOriginal) const_cast<abi::SiteOrigin&>(site).kind = abi::SiteKind::to_copy;
  }
  return bytes;
}

WindowView view_window(const CounterSource& source, u32 chunk, const WindowHeader& header) {
  if (header.extent_count > WindowHeader::kMaxExtents) fail_damaged(source.name());
  std::vector<abi::Extent> extents;
  for (u32 i = 0; i < header.extent_count; i++) {
    const auto extent = source.read<Extent>(chunk * kChunk + WindowHeader::kExtentsOffset + i * sizeof(Extent));
    extents.push_back(
        {0, extent.first * kPagesInChunk, extent.count * kPagesInChunk, extent.file_chunk * kPagesInChunk});
  }
  return {source, std::move(extents)};
}

void read_threads(const WindowView& window, const WindowHeader& header, const ProcessModules& modules, u32 pid,
                  std::vector<Thread>& threads) {
  struct Place {
    u32 thread = kNoNode;
    u32 node = kNoNode;
  };
  const auto index_of = [](u32 offset) { return (offset - kNodes) / sizeof(Node); };
  std::vector<Place> places;
  while (places.size() < header.nodes && window.is_mapped(kNodes + places.size() * sizeof(Node))) places.emplace_back();
  std::vector<std::pair<u32, u32>> open_nodes;  // by thread
  for (u64 offset = header.last_thread, bound = TALLY_WINDOW;
       offset != 0 && offset < bound && window.is_mapped(offset);) {
    const auto record = window.read<ThreadRecord>(offset);
    bound = std::exchange(offset, record.previous);
    if (index_of(record.root) >= places.size()) continue;
    places[index_of(record.root)].thread = static_cast<u32>(threads.size());
    open_nodes.emplace_back(threads.size(), record.open_node != 0 ? record.open_node : header.node);
    threads.push_back(
        {.process = pid, .id = record.tid, .name = {record.name, strnlen(record.name, sizeof record.name)}});
  }
  for (u32 i = 0; i < places.size(); i++) {
    const auto node = window.read<Node>(kNodes + i * sizeof(Node));
    const auto self = static_cast<u64>(
        std::max<i64>(static_cast<i64>(node.self + (index_of(header.node) == i ? header.clock : 0)), 0));
    if (places[i].thread != kNoNode) {
      if (self != 0) threads[places[i].thread].stacks.push_back({kLostFrames, kNoNode, 0, self});
    } else if (const u64 parent = index_of(node.parent); parent < i && places[parent].thread != kNoNode) {
      std::vector<StackNode>& stacks = threads[places[parent].thread].stacks;
      places[i] = {places[parent].thread, static_cast<u32>(stacks.size())};
      stacks.push_back({modules.frame(node.frame), places[parent].node, node.calls, self});
    }
  }
  for (const auto& [thread, offset] : open_nodes) {
    if (index_of(offset) < places.size() && places[index_of(offset)].thread == thread)
      threads[thread].open_node = places[index_of(offset)].node;
  }
}

ProcessModules identify(const CounterSource& source, u64 rows, u32 count, Bytes text, Catalog& catalog) {
  std::vector<Code> code;
  for (u32 i = 0; i < std::min(count, ProcessHeader::kMaxCode); i++) {
    const auto row = source.read<CodeRow>(rows + i * sizeof(CodeRow));
    const std::string_view path = to_text(text.subspan(std::min<size_t>(row.path, text.size())));
    code.push_back({{i == 0 ? abi::CodeRecord::unknown : row.kind,
                     0,
                     row.base,
                     row.key,
                     row.flags,
                     row.area,
                     row.area_size,
                     row.sites,
                     {row.graph_chunk, row.graph_size}},
                    std::string(path.substr(0, path.find('\0')))});
  }
  return catalog.identify(code, [&](const abi::CodeRecord& record) -> std::shared_ptr<const abi::Graph> {
    if (record.packed_graph.page == 0) return nullptr;
    const std::vector<u8> packed = source.read_bytes(record.packed_graph.page * kChunk, record.packed_graph.size);
    return checked_graph(upgrade_graph(unpack_graph(packed, record.key, source.name()), source.name()), source.name());
  });
}

}  // namespace

Profile read_version1(const CounterSource& source, StackLimits limits) {
  const auto file = source.read<FileHeader>(0);
  if (file.process_chunk == 0 || source.size() != file.chunks * kChunk) fail_damaged(source.name());
  const auto process = source.read<ProcessHeader>(file.process_chunk * kChunk);
  const u64 rows = file.process_chunk * kChunk + sizeof process;
  const std::vector<u8> text =
      source.read_bytes(rows + ProcessHeader::kMaxCode * sizeof(CodeRow), ProcessHeader::kTextSize);
  Catalog catalog;
  const ProcessModules modules = identify(source, rows, process.code_count, text, catalog);

  Readings readings;
  std::vector<Thread> threads;
  for (u32 chunk = process.last_window_chunk, seen = 0; chunk != 0; seen++) {
    if (seen > file.chunks) fail_damaged(source.name());
    const auto header = source.read<WindowHeader>(chunk * kChunk);
    const WindowView window = view_window(source, std::exchange(chunk, header.previous_chunk), header);
    read_counts(WindowCopy(window), {header.last_site, kWindowHeader + offsetof(WindowHeader, interruptions), false},
                modules, catalog, readings);
    read_threads(window, header, modules, process.pid, threads);
    readings.gaps.add(GapKind::cut_off, "", header.is_idle == 0 ? 1 : 0);
    readings.gaps.add(GapKind::stacks_lost, "a thread's tree passed its limit of nodes, or a stack moved",
                      u64{header.folds} + header.lost_stacks);
    readings.gaps.add(GapKind::stacks_folded, "a thread's stacks were summed with an earlier thread's",
                      header.summed_threads);
  }
  for (const ProcessModules::Entry& entry : modules.areas())
    readings.of(entry.module).ran_beside_uncounted_code = readings.met_uncounted_code;
  readings.gaps.add(GapKind::unexplained, "a process ran out of room for its counters, and some counts are lost",
                    process.has_losses);

  Profile profile = build_profile(catalog, std::move(readings), std::move(threads), {}).profile;
  if (process.command_size != 0)
    profile.commands = {split_at_zeros(slice(text, process.command, process.command_size, source.name()))};
  fold_stacks(profile, limits);
  mark_old_stacks(profile);
  return profile;
}

}  // namespace tally::solve
