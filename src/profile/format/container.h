// The outer layer of a .tally file: a header, a table of sections, and the sections. A section is a list of columns,
// each one zstd frame. Every byte is under a checksum, and the file's size bounds what it can unpack to.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/support/bytes.h"

namespace tally::format {

constexpr std::string_view kMagic = "\x89TALLY\r\n";
constexpr u32 kVersion = 2;

enum class SectionKind : u32 {
  strings = 1,
  run,
  modules,
  shapes,
  counts,
  attributes,
  threads,
  stacks,
  timeline,
  gaps,
  metrics,
  series,
  folded,
  processes,
  recordings,
  regions,
  region_part,
};

struct PackedSection {
  SectionKind kind{};
  u64 unpacked_size = 0;
  std::vector<u8> bytes;
};

PackedSection pack_section(SectionKind kind, std::span<const ByteWriter> columns);

// `copied_text` is the total length of the strings that the sections refer to, once for each reference.
std::vector<u8> encode_container(std::span<const PackedSection> sections, u64 copied_text);

// An array of the results of `Count` calls of `make`, made in order.
template <size_t Count>
auto array_from(auto make) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return std::array{(static_cast<void>(I), make())...};
  }(std::make_index_sequence<Count>());
}

// The unpacked columns of one section.
class Columns {
 public:
  // Column i is not unpacked, and reads as empty, if bit i of `left_out` is set.
  Columns(Bytes stored, u64 unpacked_size, std::string_view name, u64 left_out = 0);

  // Hands out the columns in order. Those that a later version adds at the end are never asked for.
  ByteReader next();

  template <size_t Count>
  std::array<ByteReader, Count> next() {
    return array_from<Count>([this] { return next(); });
  }

 private:
  std::vector<u8> bytes_;
  std::vector<u64> sizes_;
  size_t next_column_ = 0;
  u64 next_offset_ = 0;
  std::string_view name_;
};

class Container {
 public:
  struct Section {
    SectionKind kind{};
    u64 unpacked_size = 0;
    Bytes stored;
  };

  // Checks the whole file. `bytes` and `name` must outlive the container.
  Container(Bytes bytes, std::string_view name);

  std::string_view name() const { return name_; }
  u32 version() const { return version_; }
  std::vector<Section> all(SectionKind kind) const;

  // For a kind that appears once at most. An absent section has any number of empty columns.
  Columns unpack(SectionKind kind, u64 left_out = 0) const;
  Columns unpack(const Section& section) const { return {section.stored, section.unpacked_size, name_}; }

  // How many bytes of text the references to strings may add up to.
  u64 text_allowance() const { return allowance_; }

 private:
  std::string_view name_;
  u32 version_ = 0;
  std::vector<Section> sections_;
  u64 allowance_ = 0;
};

[[noreturn]] void fail_as_newer(std::string_view name, std::string_view what, u64 value);

}  // namespace tally::format
