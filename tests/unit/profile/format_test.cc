#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "profile/format/binary.h"
#include "profile/format/container.h"
#include "profile/format/text.h"
#include "profile/model/normalize.h"
#include "profile/model/stack_builder.h"
#include "profile/names/demangle.h"
#include "profile/names/names.h"

namespace tally {
namespace {

using format::PackedSection;
using format::SectionKind;

std::vector<u8> golden(const char* name) {
  const MappedFile file(std::string(TALLY_TESTS_DIR "/golden/") + name);
  return {file.bytes().begin(), file.bytes().end()};
}

std::string error_of(Bytes bytes) {
  try {
    is_binary_profile(bytes) ? decode_profile(bytes, "file") : parse_profile(to_text(bytes), "file");
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

// Changes a field of the header or the section table, as a later version would, and mends the checksum.
template <typename T>
std::vector<u8> with_field(std::vector<u8> file, size_t offset, T value) {
  std::memcpy(&file[offset], &value, sizeof value);
  const size_t checked = 32 + 32 * file[12];
  const u64 checksum = hash64(Bytes(file).first(checked));
  std::memcpy(&file[checked], &checksum, sizeof checksum);
  return file;
}

PackedSection section(SectionKind kind, std::initializer_list<std::vector<u64>> numbers) {
  std::vector<ByteWriter> columns;
  for (const std::vector<u64>& column : numbers) {
    columns.emplace_back();
    for (const u64 number : column) columns.back().uleb(number);
  }
  return pack_section(kind, columns);
}

TEST(Format, ReadsVersion1) {
  const Profile profile = decode_profile(golden("version1.tally"), "file");
  EXPECT_TRUE(profile == parse_profile(to_text(golden("version1.txt")), "file"));
  EXPECT_EQ(profile.modules.at(0).functions.at(0).symbol, "main");
  EXPECT_EQ(profile.commands.at(0).at(2), "two words");
  EXPECT_EQ(profile.gaps.back(), (Gap{.kind = GapKind::old_stacks, .count = 2}));
}

TEST(Format, ReadsAndWritesVersion2) {
  const Profile profile = decode_profile(golden("version2.tally"), "file");
  std::string text;
  dump_profile(profile, [&](std::string_view line) { text += line; });
  EXPECT_EQ(text, to_text(golden("version2.txt")));
  EXPECT_TRUE(profile == parse_profile(text, "file"));
}

TEST(Format, NoticesEveryCutAndEveryFlippedBit) {
  std::vector<u8> file = golden("version2.tally");
  for (size_t size = 0; size < file.size(); size++) ASSERT_NE(error_of(Bytes(file).first(size)), "") << size;
  for (size_t bit = 0; bit < file.size() * 8; bit++) {
    file[bit / 8] ^= 1 << bit % 8;
    ASSERT_NE(error_of(file).find("damaged"), std::string::npos) << bit;
    file[bit / 8] ^= 1 << bit % 8;
  }
  file.push_back(0);
  EXPECT_NE(error_of(file), "");
}

TEST(Format, NoticesEveryCutOfText) {
  const std::vector<u8> text = golden("version2.txt");
  for (size_t size = 0; size < text.size() - 1; size++) ASSERT_NE(error_of(Bytes(text).first(size)), "") << size;
}

TEST(Format, SkipsWhatIsOptionalAndRefusesWhatIsRequired) {
  const std::vector<u8> file = golden("version1.tally");
  const size_t last_entry = 32 * file[12];
  const std::vector<u8> unknown = with_field(file, last_entry, u32{99});
  for (const auto& newer : {with_field(file, 8, u32{3}), with_field(file, 16, u32{4}), unknown}) {
    EXPECT_NE(error_of(newer).find("written by a newer tally"), std::string::npos);
  }
  Profile expected = decode_profile(file, "file");
  EXPECT_TRUE(decode_profile(with_field(file, 20, u32{4}), "file") == expected);
  std::erase_if(expected.gaps, [](const Gap& gap) { return gap.kind != GapKind::old_stacks; });
  EXPECT_TRUE(decode_profile(with_field(unknown, last_entry + 4, u32{0}), "file") == expected);
}

TEST(Format, ASmallFileCannotAskForMuchMemory) {
  EXPECT_NE(error_of(with_field(golden("version1.tally"), 32 + 16, u64{1} << 40)).find("unpack"), std::string::npos);

  const PackedSection run = section(SectionKind::run, {{1, 0}});
  const PackedSection module = section(SectionKind::modules, {{0, 0, 0, 0, 0, 0, 0}});
  const std::vector<PackedSection> many_rows = {run, module, section(SectionKind::counts, {{0, u64{1} << 40}})};
  EXPECT_NE(error_of(encode_container(many_rows, 0)).find("damaged"), std::string::npos);

  std::vector<u64> references(10'000, 1);
  std::ranges::copy(std::vector<u64>{1, 0, 3}, references.begin());
  const std::vector<PackedSection> many_copies = {
      section(SectionKind::strings, {{9'000}, std::vector<u64>(9'000, 'x')}), section(SectionKind::run, {references}),
      section(SectionKind::counts, {{0}})};
  EXPECT_NE(error_of(encode_container(many_copies, 0)).find("damaged"), std::string::npos);
  EXPECT_EQ(error_of(encode_container(many_copies, 90'000'000)), "");
}

TEST(Format, KeepsTreesThatSpanSectionsAndCompressVeryWell) {
  Profile profile{.modules = {{.path = "deep"}}};
  for (u64 id = 0; id < 3; id++) {
    StackBuilder tree;
    u32 node = kNoNode;
    for (int depth = 0; depth < 200'000; depth++) tree[node = tree.child(node, {0, 16})].self = 1;
    tree.child(kNoNode, {0, 32});
    profile.threads.push_back({.id = id, .stacks = tree.release(), .open_node = node});
  }
  normalize(profile);
  EXPECT_TRUE(decode_profile(encode_profile(profile), "file") == profile);
}

TEST(Normalize, RefusesIndicesThatPointNowhere) {
  for (Profile profile : {Profile{.modules = {{.edges = {{.count = 1, .to_module = 1}}}}},
                          Profile{.modules = {{.blocks = {{.count = 1, .instructions = 1}}}}},
                          Profile{.threads = {{.stacks = {{.parent = 0}}}}}, Profile{.gaps = {{.module = 0}}},
                          Profile{.modules = {{.series = {{"unlisted"}}}}}, Profile{.metrics = {{"a\"b"}}},
                          Profile{.threads = {{.series = {{"m", "", {{0, 1}}}}}}, .metrics = {{"m"}}},
                          Profile{.threads = {{.folded = {{.callee = {0, 0}}}}}}}) {
    EXPECT_THROW(normalize(profile), Error);
  }
}

TEST(Names, Demangle) {
  EXPECT_EQ(demangle("main"), "main");
  EXPECT_EQ(demangle("f"), "f");
  EXPECT_EQ(demangle("_Zbroken"), "_Zbroken");
  EXPECT_EQ(demangle("_ZN2ns1fEi@plt"), "ns::f(int)@plt");
  EXPECT_EQ(demangle("_Z1fIJicEEvDpT_"), "void f<int, char>(int, char)");
  EXPECT_EQ(demangle("_ZN60_$LT$alloc..string..String$u20$as$u20$core..fmt..Display$GT$3fmt17h0123456789abcdefE"),
            "<alloc::string::String as core::fmt::Display>::fmt");
  EXPECT_EQ(demangle("_ZN1a28_$u7b$$u7b$closure$u7d$$u7d$6$u3b1$17h0123456789abcdefE"), "a::{{closure}}::α");
  EXPECT_EQ(demangle("_RINvCs1234_4core4dropTRhAhj4_EEB2_"), "core::drop::<(&u8, [u8; 4])>");
}

TEST(Names, ANameThatWouldBeHugeStaysMangled) {
  const std::string_view digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string cxx = "_Z1f1p1a";
  for (const char last : std::string_view("0123456789ABCDEFGHIJKLMNOPQRSTUVWXY")) {
    cxx += fmt::format("S_IS{0}_S{0}_E", last);
  }
  EXPECT_EQ(demangle(cxx), cxx);
  EXPECT_EQ(demangle(cxx.substr(0, 18)), "f(p, a, p<a, a>)");

  std::string rust = "_RIC1fThhE";
  for (size_t last = 4, level = 0; level < 40; level++) {
    const size_t start = rust.size() - 2;
    rust += fmt::format("TB{0}{1}_B{0}{1}_E", digits[(last - 1) / 62], digits[(last - 1) % 62]);
    last = start;
  }
  EXPECT_EQ(demangle(rust + "E"), rust + "E");
  EXPECT_EQ(demangle(rust.substr(0, 20) + "E"), "f::<(u8, u8), ((u8, u8), (u8, u8))>");
}

TEST(Names, BuildsAgreeOnComparableNames) {
  for (const char* clone : {"f.isra.0", "f.llvm.123", "f.constprop.1.isra.2.cold", "f.part.0", "f.lto_priv.3",
                            "f.cold.1", "f.__uniq.77.llvm.8", "f.12", "f@@V1"}) {
    EXPECT_EQ(comparable_name(clone), "f");
  }
  EXPECT_EQ(comparable_name("_ZN1a1f17h0123456789abcdefE.llvm.5"), comparable_name("_ZN1a1f17hfedcba9876543210E"));
  EXPECT_EQ(comparable_name("_RNvCs111_1a1f"), comparable_name("_RNvCs222_1a1f"));
  EXPECT_EQ(comparable_name("main.parse"), "main.parse");
  EXPECT_EQ(comparable_name("f@plt"), "f@plt");
  EXPECT_EQ(whole_function_symbol("f.isra.0.cold"), "f.isra.0");
  EXPECT_EQ(whole_function_symbol("f.__part.2"), "f");
  EXPECT_EQ(whole_function_symbol("f.part.2"), "f.part.2");
}

}  // namespace
}  // namespace tally
