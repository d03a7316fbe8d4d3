// Any bytes as a frame program. The rules that it gives must survive being written and read again.
#include <cstdlib>

#include "base/support/error.h"
#include "binary/unwind/rules.h"

namespace {

using namespace tally;
using namespace tally::unwind;

bool is_same(const Rule& a, const FrameRules& a_rules, const Rule& b, const FrameRules& b_rules) {
  if (a.kind != Rule::at_expression && a.kind != Rule::is_expression) return a == b;
  return a.kind == b.kind && to_text(a_rules.expressions[a.value]) == to_text(b_rules.expressions[b.value]);
}

void check_round_trip(const FrameRules& rules) {
  constexpr u64 kCodeSize = 256;
  ProgramWriter writer;
  for (u32 address = 0; address < kCodeSize; address++) writer.set(address, rules.at(address), rules);
  const std::vector<u8> program = writer.release();
  const FrameRules again = run_program({}, {.size = kCodeSize, .instructions = program});
  for (u32 address = 0; address < kCodeSize; address++) {
    const Row a = rules.at(address);
    const Row b = again.at(address);
    bool agrees = is_same(a.frame, rules, b.frame, again) && a.pushed_arguments == b.pushed_arguments;
    for (size_t i = 0; i < a.registers.size(); i++) agrees &= is_same(a.registers[i], rules, b.registers[i], again);
    if (!agrees) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  constexpr u8 kFrameAtRsp[] = {0x0c, 0x07, 0x08};
  FrameRules rules;
  try {
    rules = run_program({.data_alignment = -8, .instructions = kFrameAtRsp}, {.instructions = {data, size}}, 1 << 16);
  } catch (const Error&) {
    return 0;
  }
  check_round_trip(rules);
  return 0;
}
