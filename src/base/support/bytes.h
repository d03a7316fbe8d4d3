// Every read of untrusted bytes goes through ByteReader, which checks its bounds. All formats are little-endian.
#pragma once

#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/support/integers.h"

namespace tally {

using Bytes = std::span<const u8>;

inline Bytes to_bytes(std::string_view text) { return {reinterpret_cast<const u8*>(text.data()), text.size()}; }
inline std::string_view to_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// Throws Error("`what` is cut short or damaged").
[[noreturn]] void fail_damaged(std::string_view what);

inline Bytes slice(Bytes bytes, u64 offset, u64 size, std::string_view what) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail_damaged(what);
  return bytes.subspan(offset, size);
}

class ByteReader {
 public:
  // `what` names the data in errors, and must outlive the reader.
  ByteReader(Bytes bytes, std::string_view what) : bytes_(bytes), what_(what) {}

  u64 position() const { return position_; }
  u64 remaining() const { return bytes_.size() - position_; }
  bool at_end() const { return remaining() == 0; }

  void seek(u64 position) {
    if (position > bytes_.size()) fail_damaged(what_);
    position_ = position;
  }

  Bytes take(u64 size) {
    if (size > remaining()) fail_damaged(what_);
    position_ += size;
    return bytes_.subspan(position_ - size, size);
  }

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  u64 uleb() {
    u64 value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const u8 byte = read<u8>();
      value |= u64{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    fail_damaged(what_);
  }

  i64 sleb();
  std::string_view c_string();

 private:
  Bytes bytes_;
  std::string_view what_;
  u64 position_ = 0;
};

class ByteWriter {
 public:
  u64 size() const { return bytes_.size(); }
  Bytes bytes() const { return bytes_; }
  std::vector<u8> release() { return std::move(bytes_); }
  void reserve(u64 size) { bytes_.reserve(size); }
  void clear() { bytes_.clear(); }

  void append(Bytes bytes);
  void byte(u8 value) { bytes_.push_back(value); }
  void pad_to(u64 alignment, u8 fill = 0) { bytes_.resize(align_up(size(), alignment), fill); }

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  void write(const T& value) {
    append({reinterpret_cast<const u8*>(&value), sizeof value});
  }

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  void overwrite(u64 position, const T& value) {
    std::memcpy(bytes_.data() + position, &value, sizeof value);
  }

  void uleb(u64 value) {
    for (; value >= 0x80; value >>= 7) byte(static_cast<u8>(value | 0x80));
    byte(static_cast<u8>(value));
  }

  void sleb(i64 value);
  void c_string(std::string_view text);

 private:
  std::vector<u8> bytes_;
};

}  // namespace tally
