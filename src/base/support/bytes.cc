#include "base/support/bytes.h"

#include "base/support/error.h"

namespace tally {

void fail_damaged(std::string_view what) { fail("{} is cut short or damaged", what); }

i64 ByteReader::sleb() {
  u64 value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const u8 byte = read<u8>();
    value |= u64{byte & 0x7fU} << shift;
    if (byte >= 0x80) continue;
    if ((byte & 0x40) != 0 && shift + 7 < 64) value |= ~u64{0} << (shift + 7);
    return static_cast<i64>(value);
  }
  fail_damaged(what_);
}

std::string_view ByteReader::c_string() {
  const std::string_view rest = to_text(bytes_.subspan(position_));
  const size_t length = rest.find('\0');
  if (length == std::string_view::npos) fail_damaged(what_);
  position_ += length + 1;
  return rest.substr(0, length);
}

void ByteWriter::append(Bytes bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }

void ByteWriter::sleb(i64 value) {
  for (; value < -64 || value >= 64; value >>= 7) byte(static_cast<u8>(value | 0x80));
  byte(static_cast<u8>(value & 0x7f));
}

void ByteWriter::c_string(std::string_view text) {
  append(to_bytes(text));
  byte(0);
}

}  // namespace tally
