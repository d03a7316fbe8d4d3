#include "profile/format/piece.h"

#include <algorithm>

#include "profile/format/fields.h"
#include "profile/model/query.h"

namespace tally::format {
namespace {

// Where a block starts.
enum class Start : u8 { after_previous, at_next_function, elsewhere };
constexpr u64 kStarts = 3;

// An edge is one byte: its kind in the two lowest bits, then its Target in two, then these flags.
enum class Target : u8 { block_end, block, aligned, elsewhere };
constexpr u8 kIndirect = 1 << 4;
constexpr u8 kHasOwnSource = 1 << 5;  // it does not leave its block's last instruction
constexpr u8 kHasOwnCount = 1 << 6;   // it does not take all that its block has left
constexpr u8 kLeavesModule = 1 << 7;

constexpr u64 kFunctionAlignment = 16;
constexpr u8 kMaxNibble = 15;

// Finds the first function at or after each of a rising series of addresses.
class FunctionCursor {
 public:
  explicit FunctionCursor(std::span<const Function> functions) : rest_(functions) {}

  const Function* first_from(u64 address) {
    while (!rest_.empty() && rest_.front().address < address) rest_ = rest_.subspan(1);
    return rest_.empty() ? nullptr : rest_.data();
  }

 private:
  std::span<const Function> rest_;
};

// What writer and reader both know as they go through the blocks of a piece in order.
class Flow {
 public:
  // Until the first enter(), edges belong to an empty block at the start of the piece.
  Flow(const Module& module, const Piece& piece)
      : extent{piece.address, piece.address},
        module_(module),
        blocks_(piece.blocks),
        functions_(piece.functions),
        inflow_(blocks_.size()) {}

  // The calls of the function that starts at the next block, or else the edges into that block so far.
  u64 expected_count() {
    const u64 address = blocks_[next_block].address;
    const Function* function = functions_.first_from(address);
    return function != nullptr && function->address == address ? function->calls : inflow_[next_block];
  }

  void enter() {
    extent = extent_of(module_, blocks_[next_block]);
    outflow = blocks_[next_block++].count;
  }

  // A call returns to its block, so it does not reduce what is left for the block's other edges.
  void follow(const Edge& edge, Target target, size_t block) {
    if (edge.kind != EdgeKind::call) outflow -= edge.count;
    if (target == Target::block) inflow_[block] += edge.count;
    if (target == Target::block_end && next_block < blocks_.size() && blocks_[next_block].address == edge.to) {
      inflow_[next_block] += edge.count;
    }
  }

  size_t next_block = 0;
  BlockExtent extent;
  u64 outflow = 0;

 private:
  const Module& module_;
  std::span<const Block> blocks_;
  FunctionCursor functions_;
  std::vector<u64> inflow_;
};

class PieceWriter {
 public:
  PieceWriter(const Module& module, const Piece& piece, ShapeWriters& shape, ByteWriter& numbers)
      : module_(module), piece_(piece), shape_(shape), numbers_(numbers) {}

  void write_functions() {
    ByteWriter& out = shape_[kFunctions];
    out.uleb(piece_.address);
    out.uleb(piece_.functions.size());
    u64 end = piece_.address;
    for (const Function& function : piece_.functions) {
      write_difference(out, function.address, end);
      out.uleb(function.size);
      out.uleb(function.symbol.size());
      shape_[kSymbols].append(to_bytes(function.symbol));
      numbers_.uleb(function.calls);
      end = function.address + function.size;
    }
  }

  void write_blocks() {
    FunctionCursor functions(piece_.functions);
    u64 end = piece_.address;
    for (const Block& block : piece_.blocks) {
      const Function* next = functions.first_from(end);
      Start start = next != nullptr && next->address == block.address ? Start::at_next_function : Start::elsewhere;
      if (block.address == end) start = Start::after_previous;
      shape_[kBlocks].uleb(block.instructions * kStarts + static_cast<u8>(start));
      if (start == Start::elsewhere) write_difference(shape_[kSkips], block.address, end);
      end = block.address;
      for (const u8 length : module_.lengths_of(block)) {
        write_length(length);
        end += length;
      }
    }
    shape_[kBlocks].uleb(0);
    if (has_nibble_) shape_[kLengths].byte(nibble_);
  }

  void write_flow() {
    Flow flow(module_, piece_);
    auto edge = piece_.edges.begin();
    for (size_t next = 0; next <= piece_.blocks.size(); next++) {
      u64 surplus = 0;
      if (next > 0) {
        surplus = piece_.blocks[next - 1].count - flow.expected_count();
        flow.enter();
      }
      const auto last = std::find_if(edge, piece_.edges.end(), [&](const Edge& later) {
        return next < piece_.blocks.size() && later.from >= piece_.blocks[next].address;
      });
      const std::span<const Edge> arrivals = next == 0 ? piece_.arrivals : std::span<const Edge>();
      shape_[kEdges].uleb((arrivals.size() + (last - edge)) << 1 | (surplus != 0 ? 1 : 0));
      if (surplus != 0) numbers_.uleb(surplus);
      for (const Edge& arrival : arrivals) write_edge(arrival, flow);
      for (; edge != last; ++edge) write_edge(*edge, flow);
    }
  }

 private:
  // Lengths are stored two to a byte. One over 15 is stored as 0 here, and as a whole byte in the `rest` column.
  void write_length(u8 length) {
    if (length > kMaxNibble) shape_[kRest].byte(std::exchange(length, 0));
    if (has_nibble_) shape_[kLengths].byte(nibble_ | length << 4);
    nibble_ = length;
    has_nibble_ = !has_nibble_;
  }

  std::pair<Target, size_t> choose_target(const Edge& edge, const Flow& flow) const {
    if (edge.to_module == piece_.module) {
      if (edge.to == flow.extent.end) return {Target::block_end, 0};
      const auto block = std::ranges::lower_bound(piece_.blocks, edge.to, {}, &Block::address);
      if (block != piece_.blocks.end() && block->address == edge.to) {
        return {Target::block, block - piece_.blocks.begin()};
      }
    }
    const bool is_far = edge.kind == EdgeKind::call || edge.to_module != piece_.module;
    return {is_far && edge.to % kFunctionAlignment == 0 ? Target::aligned : Target::elsewhere, 0};
  }

  void write_edge(const Edge& edge, Flow& flow) {
    const auto [target, block] = choose_target(edge, flow);
    u8 head = static_cast<u8>(edge.kind) | static_cast<u8>(target) << 2 | (edge.indirect ? kIndirect : 0);
    if (edge.from != flow.extent.last) {
      head |= kHasOwnSource;
      write_difference(shape_[kRest], edge.from, flow.extent.last);
    }
    if (edge.count != flow.outflow) {
      head |= kHasOwnCount;
      numbers_.uleb(edge.count);
    }
    if (edge.to_module != piece_.module) {
      head |= kLeavesModule;
      shape_[kRest].uleb(edge.to_module);
    }
    shape_[kEdges].byte(head);
    if (target == Target::block) write_difference(shape_[kNearTargets], block, flow.next_block);
    if (target == Target::aligned) shape_[kRest].uleb(edge.to / kFunctionAlignment);
    if (target == Target::elsewhere) write_difference(shape_[kRest], edge.to, edge.from);
    flow.follow(edge, target, block);
  }

  const Module& module_;
  const Piece& piece_;
  ShapeWriters& shape_;
  ByteWriter& numbers_;
  u8 nibble_ = 0;
  bool has_nibble_ = false;
};

class PieceReader {
 public:
  PieceReader(const PieceOrigin& origin, ShapeReaders& shape, std::span<const u64>& numbers, Module& module)
      : origin_(origin), shape_(shape), numbers_(numbers), module_(module) {}

  void read_functions() {
    ByteReader& in = shape_[kFunctions];
    const size_t first = module_.functions.size();
    u64 end = piece_.address = in.uleb();
    for (u64 left = in.uleb(); left > 0; left--) {
      const Function& function = module_.functions.emplace_back(Function{
          read_difference(in, end), in.uleb(), std::string(to_text(shape_[kSymbols].take(in.uleb()))), number()});
      end = function.address + function.size;
    }
    piece_.functions = std::span(module_.functions).subspan(first);
  }

  void read_blocks() {
    FunctionCursor functions(piece_.functions);
    std::vector<u8>& lengths = module_.instruction_lengths;
    first_block_ = module_.blocks.size();
    u64 end = piece_.address;
    for (u64 head = 0; (head = shape_[kBlocks].uleb()) != 0;) {
      const u64 instructions = head / kStarts;
      const auto start = static_cast<Start>(head % kStarts);
      const Function* next = functions.first_from(end);
      require(instructions <= ~u32{0} - lengths.size() && (start != Start::at_next_function || next != nullptr));
      if (start != Start::after_previous) {
        end = start == Start::elsewhere ? read_difference(shape_[kSkips], end) : next->address;
      }
      module_.blocks.push_back({end, 0, static_cast<u32>(lengths.size()), static_cast<u32>(instructions)});
      for (u64 left = instructions; left > 0; left--) end += lengths.emplace_back(read_length());
      require(end >= module_.blocks.back().address);
    }
    piece_.blocks = std::span(module_.blocks).subspan(first_block_);
  }

  void read_flow() {
    Flow flow(module_, piece_);
    for (size_t next = 0; next <= piece_.blocks.size(); next++) {
      const u64 head = shape_[kEdges].uleb();
      const u64 surplus = (head & 1) != 0 ? number() : 0;
      if (next > 0) {
        module_.blocks[first_block_ + next - 1].count = flow.expected_count() + surplus;
        flow.enter();
      }
      for (u64 left = head >> 1; left > 0; left--) read_edge(module_.edges.emplace_back(), flow);
    }
  }

 private:
  void require(bool holds) const {
    if (!holds) fail_damaged(origin_.file);
  }

  u64 number() {
    require(!numbers_.empty());
    return std::exchange(numbers_, numbers_.subspan(1)).front();
  }

  u8 read_length() {
    nibbles_ = has_nibble_ ? nibbles_ >> 4 : shape_[kLengths].read<u8>();
    has_nibble_ = !has_nibble_;
    const u8 length = (nibbles_ & kMaxNibble) != 0 ? nibbles_ & kMaxNibble : shape_[kRest].read<u8>();
    require(length != 0);
    return length;
  }

  void read_edge(Edge& edge, Flow& flow) {
    ByteReader& rest = shape_[kRest];
    const u8 head = shape_[kEdges].read<u8>();
    edge.kind = static_cast<EdgeKind>(head & 3);
    if (edge.kind > EdgeKind::fall_through) fail_as_newer(origin_.file, "edge kind", head & 3);
    edge.indirect = (head & kIndirect) != 0;
    edge.from = (head & kHasOwnSource) != 0 ? read_difference(rest, flow.extent.last) : flow.extent.last;
    edge.count = (head & kHasOwnCount) != 0 ? number() : flow.outflow;
    edge.to_module =
        (head & kLeavesModule) != 0 ? read_below(rest, origin_.module_count, origin_.file) : origin_.module;

    const auto target = static_cast<Target>(head >> 2 & 3);
    size_t block = 0;
    switch (target) {
      case Target::block_end: edge.to = flow.extent.end; break;
      case Target::block:
        block = read_difference(shape_[kNearTargets], flow.next_block);
        require(block < piece_.blocks.size());
        edge.to = piece_.blocks[block].address;
        break;
      case Target::aligned: edge.to = rest.uleb() * kFunctionAlignment; break;
      case Target::elsewhere: edge.to = read_difference(rest, edge.from); break;
    }
    flow.follow(edge, target, block);
  }

  const PieceOrigin& origin_;
  ShapeReaders& shape_;
  std::span<const u64>& numbers_;
  Module& module_;
  Piece piece_;
  size_t first_block_ = 0;
  u8 nibbles_ = 0;
  bool has_nibble_ = false;
};

}  // namespace

void write_piece(const Module& module, const Piece& piece, ShapeWriters& shape, ByteWriter& numbers) {
  PieceWriter writer(module, piece, shape, numbers);
  writer.write_functions();
  writer.write_blocks();
  writer.write_flow();
}

u64 piece_address(ShapeReaders shape) { return shape[kFunctions].uleb(); }

Bytes functions_part(ShapeReaders shape) {
  constexpr u64 kFieldsOfAFunction = 3;
  ByteReader in = shape[kFunctions];
  in.uleb();
  for (u64 left = in.uleb(); left > 0; left--) {
    for (u64 field = 0; field < kFieldsOfAFunction; field++) in.uleb();
  }
  return shape[kFunctions].take(in.position() - shape[kFunctions].position());
}

void read_piece(const PieceOrigin& origin, ShapeReaders& shape, std::span<const u64>& numbers, Module& module) {
  PieceReader reader(origin, shape, numbers, module);
  reader.read_functions();
  reader.read_blocks();
  reader.read_flow();
}

}  // namespace tally::format
