// A hash and compression would hide a unit's description from a fuzzer. So an input that is no counter file is made
// into one: it is the length of the description, the description, and the first counters.
#include "base/support/compress.h"
#include "base/support/error.h"
#include "base/support/hash.h"
#include "compiler/ir/counter_file.h"
#include "compiler/ir/record.h"
#include "compiler/ir/unit.h"
#include "profile/analysis/counts.h"
#include "profile/analysis/ir_blocks.h"
#include "profile/format/binary.h"
#include "profile_checks.h"

using namespace tally;

namespace {

std::vector<u8> pack(Bytes input, bool is_version1) {
  ByteReader in(input, "input");
  const std::vector<u8> description = compress(in.take(in.uleb()));
  constexpr u64 kMostCounters = 1 << 12;
  const auto counters = static_cast<u32>(
      std::min(ir::counter_layout(ir::decode_unit(description, is_version1, "input")).end, kMostCounters));
  const ir::RecordHeader header{is_version1 ? ir::kRecordMagicOfVersion1 : ir::kRecordMagic, 1, hash64(description),
                                static_cast<u32>(description.size()), counters};
  ByteWriter out;
  out.write(header);
  out.append(description);
  out.pad_to(ir::kPageSize);
  out.append(in.take(in.remaining()));
  std::vector<u8> file = out.release();
  file.resize(ir::counters_offset(header) + ir::counters_size(counters));
  return file;
}

void read(Bytes input, bool is_version1) {
  Profile profile;
  try {
    profile = ir::is_counter_file(input) ? ir::read_counter_file(input, "input")
                                         : ir::read_counter_file(pack(input, is_version1), "input");
  } catch (const Error&) {
    return;
  }
  for (const Module& module : profile.modules) {
    for (const Function& function : module.functions) {
      if (ir::blocks_of(module, function).empty()) __builtin_trap();
    }
  }
  check_accepted_profile(std::move(profile));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  for (const bool is_version1 : {false, true}) read({data, size}, is_version1);
  return 0;
}
