#include "binary/symbols/archive.h"

#include <algorithm>

#include "base/support/compress.h"
#include "base/support/error.h"
#include "base/support/hash.h"

namespace tally::symbols {
namespace {

constexpr std::string_view kMagic = "\x89TALLYAR";
constexpr u8 kVersion = 1;
constexpr u64 kMaxListSize = u64{1} << 30;
constexpr u64 kMaxMemberSize = u64{16} << 30;
constexpr int kCompressionLevel = 3;

void write_member(const ArchiveMember& member, ByteWriter& out) {
  out.write(member.kind);
  out.byte(member.is_newer ? 1 : 0);
  for (const auto* text : {&member.path, &member.build_id, &member.module, &member.stated_path, &member.hash}) {
    out.c_string(text->c_str());
  }
  for (const u64 number : {member.line_count, member.size, member.offset, member.packed_size}) out.uleb(number);
}

ArchiveMember read_member(ByteReader& in) {
  ArchiveMember member;
  member.kind = in.read<ArchiveMember::Kind>();
  member.is_newer = in.read<u8>() != 0;
  for (auto* text : {&member.path, &member.build_id, &member.module, &member.stated_path, &member.hash}) {
    *text = in.c_string();
  }
  for (u64* number : {&member.line_count, &member.size, &member.offset, &member.packed_size}) *number = in.uleb();
  return member;
}

}  // namespace

bool is_archive(Bytes bytes) { return to_text(bytes).starts_with(kMagic); }

Archive::Archive(Bytes bytes, std::string name) : bytes_(bytes), name_(std::move(name)) {
  ByteReader in(bytes, name_);
  in.take(kMagic.size());
  if (in.read<u8>() != kVersion) fail("{} is an archive of a newer tally; upgrade to read it", name_);
  const u64 list_end = bytes.size() - sizeof(u64);
  in.seek(list_end);
  const u64 list_start = in.read<u64>();
  const std::vector<u8> list = decompress(slice(bytes, list_start, list_end - list_start, name_), kMaxListSize, name_);
  for (ByteReader members(list, name_); !members.at_end();) members_.push_back(read_member(members));
}

std::vector<u8> Archive::unpack(const ArchiveMember& member) const {
  const Bytes frame = slice(bytes_, member.offset, member.packed_size, name_);
  std::vector<u8> content = decompress(frame, std::min(member.size, kMaxMemberSize), name_);
  if (content_hash(content) != member.hash) fail_damaged(name_);
  return content;
}

std::vector<u8> Archive::profile() const {
  const auto member = std::ranges::find(members_, ArchiveMember::Kind::profile, &ArchiveMember::kind);
  if (member == members_.end()) fail_damaged(name_);
  return unpack(*member);
}

ArchiveWriter::ArchiveWriter(OutputFile& out) : out_(out) {
  write(to_bytes(kMagic));
  write({&kVersion, 1});
}

void ArchiveWriter::write(Bytes bytes) {
  out_.write(bytes);
  size_ += bytes.size();
}

void ArchiveWriter::add(ArchiveMember member, Bytes content) {
  if (content.size() > kMaxMemberSize) fail("{} is larger than the 16 GiB that an archive allows a file", member.path);
  ArchiveMember& added = members_.emplace_back(std::move(member));
  if (content.empty()) return;
  added.hash = content_hash(content);
  added.size = content.size();
  const auto [first, is_new] = member_by_hash_.try_emplace(added.hash, members_.size() - 1);
  if (is_new) {
    added.offset = size_;
    write(compress(content, kCompressionLevel));
    added.packed_size = size_ - added.offset;
  } else {
    added.offset = members_[first->second].offset;
    added.packed_size = members_[first->second].packed_size;
  }
}

u64 ArchiveWriter::finish() {
  ByteWriter list;
  for (const ArchiveMember& member : members_) write_member(member, list);
  ByteWriter end;
  end.append(compress(list.bytes(), kCompressionLevel));
  end.write(size_);
  write(end.bytes());
  return size_;
}

}  // namespace tally::symbols
