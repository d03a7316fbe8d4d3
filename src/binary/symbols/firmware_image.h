// A file of guest code: ELF, Intel HEX, or raw bytes.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/support/file.h"
#include "binary/elf/file.h"
#include "binary/symbols/symbol_table.h"
#include "profile/model/profile.h"

namespace tally::guest {

class Image {
 public:
  struct Segment {
    u64 address;
    Bytes bytes;
  };

  explicit Image(const std::string& path);
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;

  const std::string& path() const { return path_; }
  Bytes file_bytes() const { return file_.bytes(); }
  // Null unless the file is ELF.
  const elf::File* elf() const { return elf_ ? &*elf_ : nullptr; }
  // Unknown unless the file is ELF for a CPU that guests can have.
  Architecture architecture() const;

  // A raw image states no address, so it is numbered from where it is found to be.
  bool is_raw() const { return is_raw_; }
  void number_from(u64 origin) { segments_[0].address = origin; }

  // By address; never empty.
  const std::vector<Segment>& segments() const { return segments_; }
  // The bytes from `address` to the end of their segment, if any.
  Bytes bytes_at(u64 address) const;
  // Whether the file says that nothing else runs at `address`.
  bool is_fixed_code(u64 address) const;

  // Null where no symbol covers `address`.
  const symbols::NamedRange* function_at(u64 address) const;
  // The symbol that starts at `address`, even if it is not known to cover anything; else empty.
  std::string_view symbol_at(u64 address) const;
  // The start of the function whose frame `function` runs in: that of `f` for `f.cold`.
  u64 frame_address(const symbols::NamedRange& function) const;

 private:
  void read_intel_hex();
  void read_symbols();

  std::string path_;
  MappedFile file_;
  std::optional<elf::File> elf_;
  std::optional<symbols::SymbolTable> symbols_;
  std::vector<std::vector<u8>> decoded_;
  std::vector<Segment> segments_;
  std::set<u64> unbounded_;  // symbols of no size that functions with no symbol may follow
  bool is_raw_ = false;
};

}  // namespace tally::guest
