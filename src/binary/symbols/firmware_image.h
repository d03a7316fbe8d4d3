// A file of guest code: ELF, Intel HEX, or raw bytes.
#pragma once

#include <map>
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

  struct Alias {
    std::string_view name;
    bool is_weak;
  };

  explicit Image(const std::string& path);
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;

  const std::string& path() const { return path_; }
  Bytes file_bytes() const { return file_.bytes(); }
  // Null unless the file is ELF.
  const elf::File* elf() const { return elf_ ? &*elf_ : nullptr; }
  // False only for an ELF file that is for another CPU.
  bool may_run_on(Architecture architecture) const;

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
  // All the symbols that start at `address`.
  std::vector<Alias> aliases_at(u64 address) const;
  // `name` is a symbol, or a demangled name with or without its parameters.
  bool has_name(u64 address, std::string_view name) const;
  bool has_function(std::string_view name) const;

  // Whether `address` is a constant that lies among the code.
  bool is_data(u64 address) const { return symbols_ && symbols_->end_of_data_in_code(address) != address; }
  // Whether the linker made this code only to reach a function: a PLT entry, or a veneer for a long jump.
  bool is_stub(u64 address) const;
  // The first entry of the PLT, which calls the dynamic linker.
  bool is_plt_header(u64 address) const;

 private:
  struct Range {
    u64 address = 0;
    u64 size = 0;
  };

  const std::multimap<u64, Alias>& aliases() const;
  void read_intel_hex();
  void read_symbols();
  void find_plts();

  std::string path_;
  MappedFile file_;
  std::optional<elf::File> elf_;
  std::optional<symbols::SymbolTable> symbols_;
  std::vector<std::vector<u8>> decoded_;
  std::vector<Segment> segments_;
  std::set<u64> unbounded_;  // symbols of no size that functions with no symbol may follow
  std::vector<Range> plts_;
  Range plt_header_;
  mutable std::optional<std::multimap<u64, Alias>> aliases_;  // read when they are first needed
  bool is_raw_ = false;
};

}  // namespace tally::guest
