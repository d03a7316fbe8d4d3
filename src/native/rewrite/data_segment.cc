// The read-only segment of a rewritten file: its descriptor, its tables, and the graph for the solver.
#include <fmt/core.h>

#include <utility>

#include "base/support/compress.h"
#include "base/support/hash.h"
#include "binary/elf/code_hash.h"
#include "native/abi/position.h"
#include "native/rewrite/job.h"

namespace tally::rewrite {
namespace {

// A header whose abi::Array fields point at tables that are appended after it.
template <typename Header>
class HeaderWriter {
 public:
  explicit HeaderWriter(ByteWriter& out) : out_(out) {
    out.pad_to(alignof(u64));
    start_ = out.size();
    out.write(header);
  }

  // `append_rows` writes the table.
  template <typename Row, typename Append>
  void add_with(abi::Array<Row>& field, const Append& append_rows) {
    out_.pad_to(alignof(u64));
    const u64 begin = out_.size();
    append_rows();
    const u64 field_position =
        start_ + (reinterpret_cast<const char*>(&field) - reinterpret_cast<const char*>(&header));
    field = {static_cast<u32>(begin - field_position), static_cast<u32>((out_.size() - begin) / sizeof(Row))};
  }

  template <typename Row>
  void add(abi::Array<Row>& field, const std::vector<Row>& rows) {
    add_with(field, [&] { append(rows); });
  }

  template <typename Row>
  void append(const std::vector<Row>& rows) {
    out_.append({reinterpret_cast<const u8*>(rows.data()), rows.size() * sizeof(Row)});
  }

  void finish() { out_.overwrite(start_, header); }

  Header header{};

 private:
  ByteWriter& out_;
  u64 start_;
};

void write_graph(Job& job, ByteWriter& out) {
  const cfg::Program& program = job.program;
  HeaderWriter<abi::Graph> writer(out);
  abi::Graph& graph = writer.header;
  std::vector<char> text{'\0'};
  const auto add_text = [&](const std::string& string) {
    if (string.empty()) return u32{0};
    text.insert(text.end(), string.c_str(), string.c_str() + string.size() + 1);
    return static_cast<u32>(text.size() - string.size() - 1);
  };
  graph.link_base = program.image.base;
  graph.sealed_code = job.sealed_code;
  graph.counters = job.plan.counters;
  graph.path = add_text(job.options.path);
  graph.build_id = add_text(program.image.file.build_id());
  graph.content_hash = add_text(content_hash(program.image.file.bytes()));
  graph.code_hash = add_text(elf::code_hash(program.image.file));

  u32 pieces = 0;
  for (size_t i = 0; i < job.code.size(); i++) {
    const cfg::Function& function = program.functions[i];
    for (u32 block = function.first_block; block < function.end_block; block++) job.plan.blocks[block].pieces += pieces;
    pieces += job.code[i].pieces.size();
    job.plan.functions[i].name = add_text(function.name);
  }
  std::vector<abi::Table> tables;
  std::vector<u32> targets;
  for (const cfg::JumpTable& table : program.tables) {
    tables.push_back({static_cast<u32>(targets.size()), static_cast<u32>(table.targets.size())});
    targets.insert(targets.end(), table.targets.begin(), table.targets.end());
  }

  writer.add(graph.blocks, job.plan.blocks);
  writer.add_with(graph.pieces, [&] {
    for (FunctionCode& code : job.code) writer.append(std::exchange(code.pieces, {}));
  });
  writer.add_with(graph.spans, [&] {
    for (Fragment* fragment : job.layout.fragments) {
      for (abi::Span& span : fragment->spans) span.copy += fragment->address;
      writer.append(std::exchange(fragment->spans, {}));
    }
  });
  writer.add(graph.functions, job.plan.functions);
  writer.add(graph.units, job.plan.units);
  writer.add(graph.members, job.plan.members);
  writer.add(graph.tables, tables);
  writer.add(graph.table_targets, targets);
  writer.add_with(graph.sites, [&] {
    writer.append(std::vector{abi::SiteOrigin{.kind = abi::SiteKind::ret}});
    for (const FunctionCode& code : job.code) writer.append(code.sites);
  });
  writer.add(graph.potentials, job.plan.potentials);
  writer.add(graph.unpatched, job.unpatched);
  writer.add(graph.text, text);
  writer.add_with(graph.function_flags, [&] {
    for (u32 index = 0; index < program.functions.size(); index++) {
      const cfg::Function& function = program.functions[index];
      out.byte((function.is_plt_stub ? abi::kIsStub : 0) | (function.switches_stack ? abi::kSwitchesStack : 0) |
               (job.region_functions.contains(index) ? abi::kIsRegion : 0));
    }
  });
  writer.add_with(graph.accesses, [&] {
    for (const FunctionCode& code : job.code) {
      for (const abi::Access& access : code.accesses) out.write(access);
    }
  });
  writer.add_with(graph.left_out, [&] {
    for (const auto& [range, cause] : program.image.left_out) {
      out.write(abi::LeftOut{{range.begin, range.end}, static_cast<abi::LeftOut::Cause>(cause)});
    }
  });
  writer.finish();
}

std::vector<i32> return_table(const Job& job, const abi::Graph& graph) {
  const u32 begin = job.program.image.code.front().begin;
  std::vector<i32> distances(job.program.image.code.back().end - begin + 1);
  for (u32 block = 0; block < graph.blocks.size; block++) {
    if (!graph.blocks[block].is_call()) continue;
    const abi::Cursor end = abi::end_of_body(graph, block);
    i32& distance = distances[end.original - begin];
    if (distance == 0 || !job.program.blocks[block].is_guess) distance = static_cast<i32>(end.copy - end.original);
  }
  return distances;
}

template <typename IsWanted>
std::vector<u32> fields_of(const Job& job, const IsWanted& is_wanted) {
  std::vector<u32> fields;
  for (const Fragment* fragment : job.layout.fragments) {
    for (const x86::Fixup& fixup : fragment->code.fixups) {
      if (is_wanted(fixup.kind)) fields.push_back(fragment->address + fixup.offset);
    }
  }
  return fields;
}

std::vector<abi::Range> jump_table_ranges(const Job& job) {
  std::vector<abi::Range> ranges;
  ranges.reserve(job.program.tables.size());
  for (const cfg::JumpTable& table : job.program.tables) {
    ranges.push_back(
        {table.address, static_cast<u32>(table.address + table.targets.size() * (table.is_relative ? 4 : 8))});
  }
  return ranges;
}

// Enough that the segment seldom moves, which would double its memory for a moment.
u64 expected_size(const Job& job) {
  const cfg::Range code{job.program.image.code.front().begin, job.program.image.code.back().end};
  return job.plan.blocks.size() * 96 + job.code.size() * 256 +
         (job.has(abi::kSwapsReturns) ? 4 * u64{code.end - code.begin} : 0);
}

}  // namespace

DataSegment write_data_segment(Job& job) {
  Layout& layout = job.layout;
  DataSegment segment;
  ByteWriter out;
  out.reserve(expected_size(job));
  HeaderWriter<abi::Descriptor> writer(out);
  out.append(std::vector<u8>(data_prefix_size(job.program.image.file) - out.size()));
  abi::Descriptor& descriptor = writer.header;
  write_shadow_tables(job, out);
  writer.add(descriptor.words, layout.words);
  segment.unwind_header = write_unwind_tables(job, out);
  writer.add(descriptor.area_fields,
             fields_of(job, [&](u8 kind) { return kind >= kCounter && !job.has(abi::kIsProgram); }));
  writer.add(descriptor.call_fields, fields_of(job, [](u8 kind) { return kind == kBlockCalled; }));
  writer.add(descriptor.trampolines, encode_trampolines(job));
  writer.add(descriptor.jump_tables, jump_table_ranges(job));
  writer.add(descriptor.frequencies, std::vector(job.options.frequencies.begin(), job.options.frequencies.end()));
  std::vector<abi::RegionFunction> region_functions;
  std::vector<char> region_names;
  region_functions.reserve(job.region_functions.size());
  for (const auto& [function, name] : job.region_functions) {
    region_functions.push_back({function, static_cast<u32>(region_names.size())});
    region_names.insert(region_names.end(), name.c_str(), name.c_str() + name.size() + 1);
  }
  writer.add(descriptor.region_functions, region_functions);
  writer.add(descriptor.region_names, region_names);
  writer.add_with(descriptor.graph_bytes, [&] { write_graph(job, out); });

  const Bytes graph = out.bytes().last(descriptor.graph_bytes.size);
  descriptor.key = {{hash64(graph), hash64(to_bytes(fmt::format("{} {}", job.flags, layout.area)))}};
  const std::vector<u8> packed = job.has(abi::kStandsAlone) ? compress(graph) : std::vector<u8>();
  if (job.has(abi::kSwapsReturns)) {
    const std::vector<i32> distances = return_table(job, *reinterpret_cast<const abi::Graph*>(graph.data()));
    out.pad_to(sizeof(i32));
    segment.return_table = static_cast<u32>(layout.data + out.size());
    segment.swapped_code = {job.program.image.code.front().begin, job.program.image.code.back().end + 1};
    writer.append(distances);
  }
  writer.add(descriptor.packed_graph, packed);

  layout.end = static_cast<u32>(std::min<u64>(align_up(layout.data + out.size(), cfg::kPageSize), cfg::kNone));
  descriptor.flags = job.flags;
  descriptor.area = layout.area;
  descriptor.area_size = layout.area_size;
  descriptor.sites = layout.sites;
  writer.finish();
  segment.bytes = out.release();
  return segment;
}

}  // namespace tally::rewrite
