#include "qemu/decode/look_ahead.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace tally::guest {
namespace {

constexpr u64 kMaxBytes = 512;
constexpr u64 kMaxBytesWithoutSymbol = 192;

std::vector<Instruction> read_code(const Image& image, InstructionSet set, u64 start, u64 end) {
  std::vector<Instruction> code;
  for (u64 address = start; address < end && !image.is_data(address); address = code.back().end()) {
    const Bytes bytes = image.bytes_at(address);
    if (bytes.empty()) break;
    u32 bits = 0;
    std::memcpy(&bits, bytes.data(), std::min(bytes.size(), sizeof bits));
    code.push_back(undecoded(set, address, bits));
  }
  decode(set, code);
  return code;
}

}  // namespace

// Assembly runs on from one label to the next, so a symbol ends the code only after a call, which then never returns.
CodeAhead look_ahead(const Image& image, InstructionSet set, u64 start, bool after_call) {
  const auto is_same_function = [&](u64 a, u64 b) { return image.function_at(a) == image.function_at(b); };
  const u64 end = start + (image.function_at(start) != nullptr ? kMaxBytes : kMaxBytesWithoutSymbol);
  CodeAhead ahead;
  u64 reachable = after_call ? start - 1 : start;  // the furthest address that a branch so far leads to
  for (const Instruction& instruction : read_code(image, set, start, end)) {
    const u64 address = instruction.address;
    if (after_call && address > reachable && !is_same_function(address - 1, address)) break;
    const bool is_near_jump = instruction.flow == Flow::jump && !instruction.indirect && instruction.target >= start &&
                              instruction.target < end;
    const bool stays = is_near_jump && (instruction.conditional || instruction.target <= address ||
                                        is_same_function(address, instruction.target));
    const SystemEffect effect = instruction.effect;
    ahead.replaces_stack |= instruction.stack_write == StackWrite::replaced;
    ahead.loads_stack |= instruction.stack_write == StackWrite::replaced && effect != SystemEffect::status;
    ahead.restores_stack |= instruction.stack_write == StackWrite::computed;
    ahead.calls |= instruction.flow == Flow::call;
    ahead.leaves |= instruction.row.branches && instruction.flow != Flow::call && !stays;
    ahead.loops |= stays && instruction.target < address;
    ahead.handles_interrupts |=
        effect == SystemEffect::wait || effect == SystemEffect::status || effect == SystemEffect::enable_interrupts;
    if (stays) reachable = std::max(reachable, instruction.target);
    after_call = instruction.flow == Flow::call;
    const bool goes_on = (instruction.falls_through() || after_call) && !instruction.row.undefined;
    if (!goes_on && instruction.end() > reachable) break;
  }
  return ahead;
}

}  // namespace tally::guest
