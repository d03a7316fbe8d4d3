// Blocks and edges are most of a profile, and most of their fields follow from others: a block starts where the last
// one ended, an edge leaves a block's last instruction for the start of another, and what flows in flows out.
// Only what breaks such a rule takes room, and any values at all can be written.
#include <algorithm>
#include <array>

#include "format/fields.h"
#include "format/sections.h"
#include "profile/query.h"

namespace tally::format {
namespace {

// The shape of an edge is one byte: its kind in the two lowest bits, then its Target in two, then these flags.
constexpr u8 kIndirect = 1 << 4;
constexpr u8 kHasOwnSource = 1 << 5;  // it does not leave its block's last instruction
constexpr u8 kHasOwnCount = 1 << 6;   // it does not take all that its block has left
constexpr u8 kLeavesModule = 1 << 7;

enum class Target : u8 { block_end, block, function, address };

// What writer and reader both know as they go through the blocks of a module in order.
class FlowModel {
 public:
  explicit FlowModel(const Module& module) : module_(module), inflow_(module.blocks.size()) {}

  // The calls of the function that starts at the block, or else the edges into it so far.
  u64 expected_count(size_t block) {
    const u64 address = module_.blocks[block].address;
    const std::vector<Function>& functions = module_.functions;
    while (function_ < functions.size() && functions[function_].address < address) function_++;
    const bool is_entry = function_ < functions.size() && functions[function_].address == address;
    return is_entry ? functions[function_].calls : inflow_[block];
  }

  // Until the first call of this, edges belong to an empty block at address 0.
  void enter(size_t block) {
    next_block = block + 1;
    extent = extent_of(module_, module_.blocks[block]);
    outflow = module_.blocks[block].count;
  }

  // A call comes back, so it takes nothing from the edges after it.
  void follow(const Edge& edge, Target target, size_t target_index) {
    if (edge.kind != EdgeKind::call) outflow -= edge.count;
    if (target == Target::block) inflow_[target_index] += edge.count;
    if (target == Target::block_end && next_block < inflow_.size()) inflow_[next_block] += edge.count;
  }

  size_t next_block = 0;
  BlockExtent extent;
  u64 outflow = 0;

 private:
  const Module& module_;
  std::vector<u64> inflow_;
  size_t function_ = 0;
};

// The first block at `address`, or blocks.size(). Most jumps are short, so the search starts near `hint`.
size_t find_block(const std::vector<Block>& blocks, size_t hint, u64 address) {
  size_t low = 0;
  size_t high = blocks.size();
  for (const size_t reach : {512, 16}) {
    if (hint > reach && blocks[hint - reach].address < address) low = hint - reach;
    if (hint + reach < blocks.size() && blocks[hint + reach].address > address) high = hint + reach;
  }
  const Block* found =
      std::ranges::lower_bound(blocks.data() + low, blocks.data() + high, address, {}, &Block::address);
  const size_t index = found - blocks.data();
  return index < high && found->address == address ? index : blocks.size();
}

class FlowWriter {
 public:
  explicit FlowWriter(const Profile& profile) : profile_(profile) {}

  PackedSection pack() {
    for (ModuleId id = 0; id < profile_.modules.size(); id++) write_module(id);
    return pack_section(SectionKind::flow, columns_);
  }

 private:
  void write_module(ModuleId id) {
    const Module& module = profile_.modules[id];
    FlowModel model(module);
    totals_.uleb(module.edges.size());
    auto edge = module.edges.begin();
    for (size_t next = 0; next <= module.blocks.size(); next++) {
      const auto is_later = [&](const Edge& e) { return e.from >= module.blocks[next].address; };
      const auto last =
          next < module.blocks.size() ? std::find_if(edge, module.edges.end(), is_later) : module.edges.end();
      u64 surprise = 0;
      if (next > 0) {
        surprise = module.blocks[next - 1].count - model.expected_count(next - 1);
        model.enter(next - 1);
      }
      shapes_.uleb((last - edge) << 1 | (surprise != 0 ? 1 : 0));
      if (surprise != 0) counts_.uleb(to_zigzag(surprise));
      for (; edge != last; ++edge) write_edge(id, *edge, model);
    }
  }

  std::pair<Target, size_t> choose_target(ModuleId id, const Edge& edge, const FlowModel& model) const {
    const Module& module = profile_.modules[edge.to_module];
    if (edge.to_module == id && edge.to == model.extent.end) return {Target::block_end, 0};
    if (edge.to_module == id && edge.kind != EdgeKind::call) {
      const size_t block = find_block(module.blocks, model.next_block, edge.to);
      if (block < module.blocks.size()) return {Target::block, block};
    }
    const Function* function = function_starting_at(module, edge.to);
    if (function != nullptr) return {Target::function, function - module.functions.data()};
    return {Target::address, 0};
  }

  void write_edge(ModuleId id, const Edge& edge, FlowModel& model) {
    const auto [target, index] = choose_target(id, edge, model);
    u8 shape = static_cast<u8>(edge.kind) | static_cast<u8>(target) << 2 | (edge.indirect ? kIndirect : 0);
    if (edge.from != model.extent.last) {
      shape |= kHasOwnSource;
      write_difference(rare_, edge.from, model.extent.last);
    }
    if (edge.count != model.outflow) {
      shape |= kHasOwnCount;
      counts_.uleb(edge.count);
    }
    if (edge.to_module != id) {
      shape |= kLeavesModule;
      rare_.uleb(edge.to_module);
    }
    shapes_.byte(shape);
    if (target == Target::block) write_difference(blocks_, index, model.next_block);
    if (target == Target::function) functions_.uleb(index);
    if (target == Target::address) write_difference(rare_, edge.to, edge.from);
    model.follow(edge, target, index);
  }

  const Profile& profile_;
  std::array<ByteWriter, 6> columns_;
  ByteWriter& totals_ = columns_[0];
  ByteWriter& shapes_ = columns_[1];
  ByteWriter& counts_ = columns_[2];
  ByteWriter& blocks_ = columns_[3];
  ByteWriter& functions_ = columns_[4];
  ByteWriter& rare_ = columns_[5];
};

class FlowReader {
 public:
  FlowReader(const Container& file, Profile& profile)
      : profile_(profile), name_(file.name()), columns_(file.unpack(SectionKind::flow)) {}

  void read_module(ModuleId id) {
    Module& module = profile_.modules[id];
    FlowModel model(module);
    const u64 total = read_row_count(totals_, shapes_, name_);
    module.edges.reserve(total);
    for (size_t next = 0; next <= module.blocks.size(); next++) {
      const u64 head = shapes_.uleb();
      const u64 surprise = (head & 1) != 0 ? from_zigzag(counts_.uleb()) : 0;
      if (next > 0) {
        module.blocks[next - 1].count = model.expected_count(next - 1) + surprise;
        model.enter(next - 1);
      }
      for (u64 edges = head >> 1; edges > 0; edges--) read_edge(id, module.edges.emplace_back(), model);
    }
    if (module.edges.size() != total) fail_damaged(name_);
  }

 private:
  void read_edge(ModuleId id, Edge& edge, FlowModel& model) {
    const u8 shape = shapes_.read<u8>();
    edge.kind = static_cast<EdgeKind>(shape & 3);
    if (edge.kind > EdgeKind::fall_through) fail_as_newer(name_, "edge kind", shape & 3);
    edge.indirect = (shape & kIndirect) != 0;
    edge.from = (shape & kHasOwnSource) != 0 ? read_difference(rare_, model.extent.last) : model.extent.last;
    edge.count = (shape & kHasOwnCount) != 0 ? counts_.uleb() : model.outflow;
    edge.to_module = (shape & kLeavesModule) != 0 ? read_below(rare_, profile_.modules.size(), name_) : id;

    const Module& module = profile_.modules[edge.to_module];
    const auto target = static_cast<Target>(shape >> 2 & 3);
    size_t block = 0;
    switch (target) {
      case Target::block_end: edge.to = model.extent.end; break;
      case Target::block:
        block = read_difference(blocks_, model.next_block);
        if (edge.to_module != id || block >= module.blocks.size()) fail_damaged(name_);
        edge.to = module.blocks[block].address;
        break;
      case Target::function:
        edge.to = module.functions[read_below(functions_, module.functions.size(), name_)].address;
        break;
      case Target::address: edge.to = read_difference(rare_, edge.from); break;
    }
    model.follow(edge, target, block);
  }

  Profile& profile_;
  std::string_view name_;
  Columns columns_;
  ByteReader totals_ = columns_.next();
  ByteReader shapes_ = columns_.next();
  ByteReader counts_ = columns_.next();
  ByteReader blocks_ = columns_.next();
  ByteReader functions_ = columns_.next();
  ByteReader rare_ = columns_.next();
};

}  // namespace

PackedSection pack_blocks(const Profile& profile) {
  std::array<ByteWriter, 4> columns;
  auto& [rows, heads, skips, lengths] = columns;
  for (const Module& module : profile.modules) {
    rows.uleb(module.blocks.size());
    rows.uleb(module.instruction_lengths.size());
    lengths.append(module.instruction_lengths);
    u64 end = 0;
    for (const Block& block : module.blocks) {
      heads.uleb(u64{block.instructions} << 1 | (block.address != end ? 1 : 0));
      if (block.address != end) write_difference(skips, block.address, end);
      end = extent_of(module, block).end;
    }
  }
  return pack_section(SectionKind::blocks, columns);
}

void read_blocks(const Container& file, Profile& profile) {
  Columns columns = file.unpack(SectionKind::blocks);
  auto [rows, heads, skips, lengths] = columns.next<4>();
  for (Module& module : profile.modules) {
    module.blocks.resize(read_row_count(rows, heads, file.name()));
    const Bytes all_lengths = lengths.take(read_below(rows, u64{1} << 32, file.name()));
    module.instruction_lengths.assign(all_lengths.begin(), all_lengths.end());
    u64 end = 0;
    u32 used = 0;
    for (Block& block : module.blocks) {
      const u64 head = heads.uleb();
      if (head >> 1 > all_lengths.size() - used) fail_damaged(file.name());
      block = {(head & 1) != 0 ? read_difference(skips, end) : end, 0, used, static_cast<u32>(head >> 1)};
      used += block.instructions;
      end = extent_of(module, block).end;
    }
  }
}

PackedSection pack_flow(const Profile& profile) { return FlowWriter(profile).pack(); }

void read_flow(const Container& file, Profile& profile) {
  FlowReader reader(file, profile);
  for (ModuleId id = 0; id < profile.modules.size(); id++) reader.read_module(id);
}

}  // namespace tally::format
