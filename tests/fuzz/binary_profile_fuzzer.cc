// Checksums and compression would hide the columns from a fuzzer. So an input that does not start as a profile does is
// packed into one first: for each section it has a kind, a number of columns, and each column after its length.
#include "base/support/error.h"
#include "profile/analysis/stacks.h"
#include "profile/format/binary.h"
#include "profile/format/container.h"
#include "profile/format/shape_sum.h"
#include "profile_checks.h"

using namespace tally;

namespace {

std::vector<u8> pack(Bytes input) {
  std::vector<format::PackedSection> sections;
  for (ByteReader in(input, "input"); !in.at_end();) {
    const auto kind = static_cast<format::SectionKind>(in.read<u8>());
    std::vector<ByteWriter> columns(in.read<u8>() % 16);
    for (ByteWriter& column : columns) column.append(in.take(in.uleb()));
    sections.push_back(pack_section(kind, columns));
  }
  return encode_container(sections, 0);
}

// Fingerprints would hide the pieces in the same way, so each input is also read as just the columns of one.
void read_as_piece(Bytes input) {
  ByteReader in(input, "input");
  auto columns = format::array_from<format::kShapeColumns>([&] { return ByteReader(in.take(in.uleb()), "input"); });
  const std::vector<u64> all_numbers(input.begin() + static_cast<long>(in.position()), input.end());
  std::span<const u64> numbers = all_numbers;
  Module module;
  format::read_piece({"input", 0, 2}, columns, numbers, module);
}

void sum_twice(Bytes file) {
  format::ShapeSum sum([](const Profile&) {});
  for (const u64 weight : {1, 3}) sum.add(file, "input", weight);
  sum.flush();
}

bool is_accepted(auto read) {
  try {
    read();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  const Bytes input(data, size);
  is_accepted([&] { read_as_piece(input); });
  std::vector<u8> file(input.begin(), input.end());
  if (!is_binary_profile(input) && !is_accepted([&] { file = pack(input); })) return 0;
  is_accepted([&] { sum_twice(file); });
  Profile profile;
  if (!is_accepted([&] { profile = decode_profile(file, "input"); })) return 0;
  is_accepted([&] { dump_profile(profile, [](std::string_view) {}); });
  check_accepted_profile(std::move(profile));
  return 0;
}
