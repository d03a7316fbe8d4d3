#include "profile/format/container.h"

#include <zstd.h>

#include <algorithm>
#include <memory>

#include "base/support/error.h"
#include "base/support/hash.h"
#include "profile/format/piece.h"

namespace tally::format {
namespace {

// A file unpacks to at most this many times its size. The writer pads one that would compress better.
constexpr u64 kMaxExpansion = 64;
constexpr u32 kRequired = 1;

struct Header {
  char magic[8];
  u32 version;
  u32 section_count;
  u32 required_features;
  u32 optional_features;
  u64 file_size;
};

struct TableEntry {
  u32 kind;
  u32 flags;
  u64 stored_size;
  u64 unpacked_size;
  u64 checksum;
};

// Making a context costs more than packing a small column does, so each thread keeps one.
ZSTD_CCtx* compressor() {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  return context.get();
}

ZSTD_DCtx* decompressor() {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  return context.get();
}

[[noreturn]] void fail_as_damaged(std::string_view name, std::string_view evidence) {
  fail("{} is cut short or damaged ({}); copy or record it again", name, evidence);
}

// The checksum comes first, so that damage is never taken for a newer version.
Header read_header(Bytes bytes, std::string_view name) {
  if (bytes.size() < sizeof(Header)) fail_as_damaged(name, "it ends within its header");
  ByteReader in(bytes, name);
  const auto header = in.read<Header>();
  const u64 checked_size = sizeof header + header.section_count * sizeof(TableEntry);
  if (bytes.size() < checked_size + sizeof(u64)) fail_as_damaged(name, "it ends within its section table");
  in.seek(checked_size);
  if (in.read<u64>() != hash64(bytes.first(checked_size))) fail_as_damaged(name, "its header has a wrong checksum");
  if (header.version > kVersion) fail_as_newer(name, "format version", header.version);
  if (header.required_features != 0) fail_as_newer(name, "feature flags", header.required_features);
  if (header.version == 0) fail_as_damaged(name, "there is no version 0");
  if (header.file_size != bytes.size()) {
    fail_as_damaged(name, fmt::format("it has {} bytes, and should have {}", bytes.size(), header.file_size));
  }
  return header;
}

}  // namespace

void fail_as_newer(std::string_view name, std::string_view what, u64 value) {
  fail("{} was written by a newer tally (it needs {} {}); upgrade tally to read it", name, what, value);
}

PackedSection pack_section(SectionKind kind, std::span<const ByteWriter> columns) {
  PackedSection section{kind};
  for (const ByteWriter& column : columns) {
    // Short repeats in the dense columns of code save nothing, and are slow to decode.
    const bool is_symbols = kind == SectionKind::shapes && &column - columns.data() == kSymbols;
    const bool is_edges = kind == SectionKind::shapes && &column - columns.data() == kEdges;
    const bool is_dense = (kind == SectionKind::shapes && !is_symbols) || kind == SectionKind::counts;
    ZSTD_CCtx_setParameter(compressor(), ZSTD_c_compressionLevel, is_edges ? 6 : (is_symbols ? 3 : 1));
    ZSTD_CCtx_setParameter(compressor(), ZSTD_c_minMatch, is_dense ? 7 : 0);
    const size_t start = section.bytes.size();
    const size_t room = ZSTD_compressBound(column.size());
    section.bytes.resize(start + room);
    const size_t size = ZSTD_compress2(compressor(), &section.bytes[start], room, column.bytes().data(), column.size());
    if (ZSTD_isError(size) != 0) fail("cannot compress: {}", ZSTD_getErrorName(size));
    section.bytes.resize(start + size);
    section.unpacked_size += column.size();
  }
  return section;
}

std::vector<u8> encode_container(std::span<const PackedSection> sections, u64 copied_text) {
  u64 stored_size = sizeof(Header) + sections.size() * sizeof(TableEntry) + sizeof(u64);
  u64 unpacked_size = copied_text;
  for (const PackedSection& section : sections) {
    stored_size += section.bytes.size();
    unpacked_size += section.unpacked_size;
  }
  Header header{.version = kVersion, .section_count = static_cast<u32>(sections.size())};
  kMagic.copy(header.magic, sizeof header.magic);
  header.file_size = std::max(stored_size, unpacked_size / kMaxExpansion + 1);

  ByteWriter out;
  out.write(header);
  for (const PackedSection& section : sections) {
    const u32 flags = section.kind == SectionKind::timeline ? 0 : kRequired;
    out.write(TableEntry{static_cast<u32>(section.kind), flags, section.bytes.size(), section.unpacked_size,
                         hash64(section.bytes)});
  }
  out.write(hash64(out.bytes()));
  std::vector<u8> bytes = out.release();
  bytes.reserve(header.file_size);
  for (const PackedSection& section : sections) bytes.insert(bytes.end(), section.bytes.begin(), section.bytes.end());
  bytes.resize(header.file_size);
  return bytes;
}

Columns::Columns(Bytes stored, u64 unpacked_size, std::string_view name, u64 left_out)
    : bytes_(unpacked_size), name_(name) {
  u64 offset = 0;
  for (u64 bit = 1; !stored.empty(); bit <<= 1) {
    const size_t frame_size = ZSTD_findFrameCompressedSize(stored.data(), stored.size());
    if (ZSTD_isError(frame_size) != 0) fail_damaged(name);
    const size_t size = (left_out & bit) != 0 ? 0
                                              : ZSTD_decompressDCtx(decompressor(), bytes_.data() + offset,
                                                                    unpacked_size - offset, stored.data(), frame_size);
    if (ZSTD_isError(size) != 0) fail_damaged(name);
    sizes_.push_back(size);
    offset += size;
    stored = stored.subspan(frame_size);
  }
  if (left_out == 0 && offset != unpacked_size) fail_damaged(name);
}

ByteReader Columns::next() {
  const u64 size = next_column_ < sizes_.size() ? sizes_[next_column_++] : 0;
  next_offset_ += size;
  return {Bytes(bytes_).subspan(next_offset_ - size, size), name_};
}

Container::Container(Bytes bytes, std::string_view name) : name_(name), allowance_(bytes.size() * kMaxExpansion) {
  const Header header = read_header(bytes, name);
  version_ = header.version;
  ByteReader in(bytes.subspan(sizeof header), name);
  ByteReader table(in.take(header.section_count * sizeof(TableEntry)), name);
  in.take(sizeof(u64));
  while (!table.at_end()) {
    const auto entry = table.read<TableEntry>();
    const Section section{static_cast<SectionKind>(entry.kind), entry.unpacked_size, in.take(entry.stored_size)};
    if (hash64(section.stored) != entry.checksum) fail_as_damaged(name, "a section has a wrong checksum");
    if (section.kind < SectionKind::strings || section.kind > SectionKind::region_part) {
      if ((entry.flags & kRequired) != 0) fail_as_newer(name, "section kind", entry.kind);
      continue;
    }
    if (section.unpacked_size > allowance_) fail_as_damaged(name, "it claims to unpack to more than its size allows");
    allowance_ -= section.unpacked_size;
    sections_.push_back(section);
  }
  const auto is_zero = [](u8 byte) { return byte == 0; };
  if (!std::ranges::all_of(in.take(in.remaining()), is_zero)) fail_as_damaged(name, "its padding is not zero");
}

std::vector<Container::Section> Container::all(SectionKind kind) const {
  std::vector<Section> found;
  std::ranges::copy_if(sections_, std::back_inserter(found), [&](const Section& s) { return s.kind == kind; });
  return found;
}

Columns Container::unpack(SectionKind kind, u64 left_out) const {
  const std::vector<Section> found = all(kind);
  if (found.size() > 1) fail_as_damaged(name_, "a section appears twice");
  const Section section = found.empty() ? Section{} : found.front();
  return {section.stored, section.unpacked_size, name_, left_out};
}

}  // namespace tally::format
