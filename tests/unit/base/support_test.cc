#include <gtest/gtest.h>

#include <limits>

#include "base/support/bytes.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace tally {
namespace {

TEST(Bytes, VariableLengthNumbersRoundTrip) {
  for (const i64 value : {i64{0}, i64{63}, i64{64}, i64{-64}, i64{-65}, std::numeric_limits<i64>::min(),
                          std::numeric_limits<i64>::max()}) {
    ByteWriter out;
    out.sleb(value);
    out.uleb(static_cast<u64>(value));
    ByteReader in(out.bytes(), "numbers");
    EXPECT_EQ(in.sleb(), value);
    EXPECT_EQ(in.uleb(), static_cast<u64>(value));
    EXPECT_THROW(in.read<u8>(), Error);
  }
}

TEST(Text, ControlCharactersAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(printable("a\x1b[0m\n"), "a\\x1b[0m\\x0a");
  EXPECT_EQ(printable("größe \xc2\x9b \xff"), "größe \\xc2\\x9b \\xff");
}

TEST(Text, Sizes) {
  EXPECT_EQ(parse_size("4096"), 4096U);
  EXPECT_EQ(parse_size("2G"), u64{2} << 30);
  EXPECT_EQ(parse_size("3MiB"), u64{3} << 20);
  for (const char* bad : {"", "-1", "1.5G", "1X", "99999999999T"}) EXPECT_THROW(parse_size(bad), Error) << bad;
  EXPECT_EQ(with_separators(1234567), "1,234,567");
}

}  // namespace
}  // namespace tally
