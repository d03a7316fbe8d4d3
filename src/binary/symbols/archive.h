// The file that `tally archive` writes: a profile, with the binaries, debug info and sources that its views read.
//
// It holds the magic, one zstd frame for each distinct content, a frame with the list of members, and the offset of
// that frame. A reader unpacks only the members that it needs, and only into memory.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/support/file.h"

namespace tally::symbols {

struct ArchiveMember {
  enum class Kind : u8 { profile, binary, source };

  Kind kind = Kind::binary;  // a binary is any file of code or debug info
  std::string path;          // where the file was found
  std::string build_id;      // of a binary, if it has one

  // A source is listed for each module that names it, because two builds may give one path to different texts.
  std::string module;       // see module_key()
  std::string stated_path;  // as the debug info has it
  u64 line_count = 0;       // known even if the text is left out, which is enough for coverage
  bool is_newer = false;    // than the binary

  // The content, which ArchiveWriter fills in. The hash is empty if there is none.
  std::string hash;
  u64 size = 0;
  u64 offset = 0;
  u64 packed_size = 0;
};

bool is_archive(Bytes bytes);

class Archive {
 public:
  // `bytes` must outlive this. Fails if the list of members is damaged.
  Archive(Bytes bytes, std::string name);

  const std::vector<ArchiveMember>& members() const { return members_; }
  // Fails if the content is damaged.
  std::vector<u8> unpack(const ArchiveMember& member) const;
  // The profile, in its binary form.
  std::vector<u8> profile() const;

 private:
  Bytes bytes_;
  std::string name_;
  std::vector<ArchiveMember> members_;
};

class ArchiveWriter {
 public:
  explicit ArchiveWriter(OutputFile& out);

  // `content` may be empty. Equal contents are stored once.
  void add(ArchiveMember member, Bytes content);
  // Writes the list of members, and returns the size of the file. The caller commits it.
  u64 finish();

 private:
  void write(Bytes bytes);

  OutputFile& out_;
  u64 size_ = 0;
  std::vector<ArchiveMember> members_;
  std::map<std::string, size_t> member_by_hash_;
};

}  // namespace tally::symbols
