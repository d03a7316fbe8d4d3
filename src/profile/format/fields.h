// How single values are written in a column. Every number is a ULEB128.
#pragma once

#include "profile/format/container.h"
#include "profile/model/enum_names.h"

namespace tally::format {

// Differences wrap at 64 bits, and small ones of either sign become small numbers.
constexpr u64 to_zigzag(u64 difference) { return difference << 1 ^ (0 - (difference >> 63)); }
constexpr u64 from_zigzag(u64 number) { return number >> 1 ^ (0 - (number & 1)); }

inline void write_difference(ByteWriter& out, u64 value, u64 base) { out.uleb(to_zigzag(value - base)); }
inline u64 read_difference(ByteReader& in, u64 base) { return base + from_zigzag(in.uleb()); }

inline u64 read_below(ByteReader& in, u64 limit, std::string_view name) {
  const u64 value = in.uleb();
  if (value >= limit) fail_damaged(name);
  return value;
}

// A number of rows. Each takes at least a byte of `column`, so a damaged count cannot make the reader allocate much.
inline u64 read_row_count(ByteReader& in, const ByteReader& column, std::string_view name) {
  return read_below(in, column.remaining() + 1, name);
}

// An index that may be absent (kNoModule, kNoNode) is written plus 1, so that absent is 0.
inline void write_optional_index(ByteWriter& out, u32 index) { out.uleb(static_cast<u32>(index + 1)); }
inline u32 read_optional_index(ByteReader& in, std::string_view name) {
  return static_cast<u32>(read_below(in, u64{1} << 32, name)) - 1;
}

inline void write_frame(ByteWriter& out, Frame frame) {
  write_optional_index(out, frame.module);
  out.uleb(frame.address);
}

inline Frame read_frame(ByteReader& in, std::string_view name) { return {read_optional_index(in, name), in.uleb()}; }

template <typename Enum>
void write_enum(ByteWriter& out, Enum value) {
  out.uleb(static_cast<u64>(value));
}

template <typename Enum>
Enum read_enum(ByteReader& in, std::string_view name, std::string_view what) {
  const u64 value = in.uleb();
  if (value >= words_of(Enum{}).size()) fail_as_newer(name, what, value);
  return static_cast<Enum>(value);
}

}  // namespace tally::format
