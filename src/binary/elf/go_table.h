// Go's runtime needs the name and the source lines of every function for its backtraces, so even a stripped Go program
// holds them, in the "pclntab". This reads the layouts of Go 1.2, 1.16, 1.18 and 1.20, which is the current one.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "binary/elf/file.h"

namespace tally::elf {

struct GoFunction {
  u64 address = 0;
  u64 size = 0;  // without the padding after it, unless the function has no lines
  std::string_view name;
  u32 first_line = 0;
  u64 record = 0;  // where the table describes it
};

// The instructions in [address, end) belong to one line. For inlined code, that is a line of the inlined function.
struct GoLine {
  u64 address = 0;
  u64 end = 0;
  std::string_view file;
  u32 line = 0;
};

class GoTable {
 public:
  // Nothing if `file` has no Go code. Fails if the table is damaged or of an unknown version. `file` must outlive it.
  static std::optional<GoTable> find(const File& file);

  // By address. C code that cgo linked in may be missing.
  std::vector<GoFunction> functions() const;
  std::vector<GoLine> lines_of(const GoFunction& function) const;

 private:
  enum class Version : u8 { go1_2, go1_16, go1_18, go1_20 };
  struct Run;

  GoTable(const File& file, u64 address);
  u64 read_word(ByteReader& reader) const;
  u64 find_text_start(const File& file, u64 address) const;
  u32 field(u64 record, u32 index) const;
  std::vector<Run> runs(const GoFunction& function, u32 field_index) const;
  std::string_view file_name(const GoFunction& function, u32 number) const;

  Version version_ = Version::go1_2;
  u8 instruction_unit_ = 1;
  u8 word_size_ = 8;
  u64 function_count_ = 0;
  u64 text_start_ = 0;
  Bytes names_;
  Bytes unit_files_;
  Bytes file_names_;
  Bytes value_tables_;
  Bytes index_;
  Bytes records_;
};

}  // namespace tally::elf
