// Checksums and compression would hide the columns from a fuzzer. So an input that does not start as a profile does is
// packed into one first: for each section it has a kind, a number of columns, and each column after its length.
#include "analysis/stacks.h"
#include "format/binary.h"
#include "format/container.h"
#include "profile_checks.h"
#include "support/error.h"

using namespace tally;

namespace {

std::vector<u8> pack(Bytes input) {
  std::vector<format::PackedSection> sections;
  for (ByteReader in(input, "input"); !in.at_end();) {
    const auto kind = static_cast<format::SectionKind>(in.read<u8>());
    std::vector<ByteWriter> columns(in.read<u8>() % 8);
    for (ByteWriter& column : columns) column.append(in.take(in.uleb()));
    sections.push_back(pack_section(kind, columns));
  }
  return encode_container(sections, 0);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  const Bytes input(data, size);
  Profile profile;
  try {
    profile = is_binary_profile(input) ? decode_profile(input, "input") : decode_profile(pack(input), "input");
    dump_profile(profile, [](std::string_view) {});
  } catch (const Error&) {
    return 0;
  }
  check_accepted_profile(std::move(profile));
  return 0;
}
