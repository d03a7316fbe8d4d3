#include "compiler/ir/unit.h"

#include <algorithm>

#include "base/support/compress.h"

namespace tally::ir {
namespace {

constexpr u64 kMaxDescriptionSize = u64{1} << 28;
constexpr u64 kMaxSegment = u64{1} << 22;
// A segment takes a byte of memory for each instruction, so a short description must not claim billions of them.
constexpr u64 kMaxInstructionsPerByte = 1024;

void write_numbers(ByteWriter& out, const std::vector<u32>& numbers) {
  out.uleb(numbers.size());
  for (const u32 number : numbers) out.uleb(number);
}

void write_block(ByteWriter& out, const BlockShape& block) {
  write_numbers(out, block.predecessors);
  write_numbers(out, block.segments);
  write_numbers(out, block.indirect_calls);
  out.uleb(block.lines.size());
  for (const LineChange& change : block.lines) {
    out.uleb(change.instruction);
    out.uleb(change.file);
    out.uleb(change.line);
  }
  out.byte(block.always_branches ? 1 : 0);
}

class Decoder {
 public:
  Decoder(Bytes bytes, bool is_version1, std::string_view what)
      : in_(bytes, what),
        is_version1_(is_version1),
        what_(what),
        instructions_left_(kMaxSegment + bytes.size() * kMaxInstructionsPerByte) {}

  Unit unit() {
    Unit unit{.source = std::string(in_.c_string()), .call_slots = below(u64{1} << 32), .is_version1 = is_version1_};
    for (u32 i = length(); i > 0; --i) unit.files.emplace_back(in_.c_string());
    for (u32 i = length(); i > 0; --i) unit.functions.push_back(function(unit.files.size()));
    for (u32 i = is_version1_ ? 0 : length(); i > 0; --i) unit.left_out.emplace_back(in_.c_string());
    if (!in_.at_end()) fail_damaged(what_);
    return unit;
  }

 private:
  u32 below(u64 limit) {
    const u64 value = in_.uleb();
    if (value >= limit) fail_damaged(what_);
    return value;
  }

  u32 length() { return below(in_.remaining()); }

  FunctionShape function(u64 files) {
    FunctionShape function{.symbol = std::string(in_.c_string()), .is_local = below(2) == 1};
    function.graph_hash = in_.read<u64>();
    const u32 blocks = length();
    for (u32 i = 0; i < blocks; ++i) function.blocks.push_back(block(blocks, files));
    if (blocks == 0 || !function.blocks[0].predecessors.empty()) fail_damaged(what_);
    return function;
  }

  BlockShape block(u64 blocks, u64 files) {
    BlockShape block;
    for (u32 i = length(); i > 0; --i) block.predecessors.push_back(below(blocks));
    u64 instructions = 0;
    for (u32 i = length(); i > 0; --i) {
      block.segments.push_back(below(std::min(kMaxSegment, instructions_left_)));
      if (block.segments.back() == 0) fail_damaged(what_);
      instructions += block.segments.back();
      instructions_left_ -= block.segments.back();
    }
    if (block.segments.empty()) fail_damaged(what_);
    for (u32 i = length(); i > 0; --i) block.indirect_calls.push_back(below(instructions));
    for (u32 i = length(); i > 0; --i) block.lines.push_back({below(instructions), below(files), below(u64{1} << 32)});
    block.always_branches = !is_version1_ && below(2) == 1;
    return block;
  }

  ByteReader in_;
  bool is_version1_;
  std::string_view what_;
  u64 instructions_left_;
};

}  // namespace

u64 counters_of(const FunctionShape& function) {
  u64 counters = 1;
  for (const BlockShape& block : function.blocks) counters += block.predecessors.size() + block.segments.size() - 1;
  return counters;
}

CounterLayout counter_layout(const Unit& unit) {
  CounterLayout layout;
  for (const FunctionShape& function : unit.functions) layout.addresses += counters_of(function);
  layout.lost_calls = layout.addresses + unit.functions.size();
  layout.call_slots = layout.lost_calls + 1;
  layout.end = layout.call_slots + u64{unit.call_slots} * 2 + (unit.is_version1 ? 0 : 1);
  return layout;
}

std::vector<u8> encode_unit(const Unit& unit) {
  ByteWriter out;
  out.c_string(unit.source);
  out.uleb(unit.call_slots);
  out.uleb(unit.files.size());
  for (const std::string& file : unit.files) out.c_string(file);
  out.uleb(unit.functions.size());
  for (const FunctionShape& function : unit.functions) {
    out.c_string(function.symbol);
    out.byte(function.is_local ? 1 : 0);
    out.write(function.graph_hash);
    out.uleb(function.blocks.size());
    for (const BlockShape& block : function.blocks) write_block(out, block);
  }
  out.uleb(unit.left_out.size());
  for (const std::string& symbol : unit.left_out) out.c_string(symbol);
  return compress(out.bytes());
}

bool counts_are_balanced(const Unit& unit, std::span<const u64> counters) {
  auto counter = counters.begin();
  for (const FunctionShape& function : unit.functions) {
    std::vector<u64> unexplained(function.blocks.size());  // runs of the last segment, less the edges out
    for (size_t index = 0; index < function.blocks.size(); ++index) {
      u64 count = index == 0 ? *counter++ : 0;
      for (const u32 from : function.blocks[index].predecessors) {
        unexplained[from] -= *counter;
        count += *counter++;
      }
      for (size_t later = 1; later < function.blocks[index].segments.size(); ++later) count = *counter++;
      unexplained[index] += count;
    }
    for (size_t index = 0; index < function.blocks.size(); ++index) {
      if (function.blocks[index].always_branches && unexplained[index] != 0) return false;
    }
  }
  return true;
}

Unit decode_unit(Bytes bytes, bool is_version1, std::string_view what) {
  const std::vector<u8> plain = decompress(bytes, kMaxDescriptionSize, what);
  return Decoder(plain, is_version1, what).unit();
}

}  // namespace tally::ir
