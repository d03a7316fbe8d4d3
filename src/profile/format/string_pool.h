// Each distinct string is stored once. Ids count from 1 in the order of first use, and id 0 is the empty string.
// A reference is 0 for the empty string, and otherwise 1 + its difference from the last other reference of its section.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/support/id_table.h"
#include "profile/format/container.h"

namespace tally::format {

class StringPoolWriter {
 public:
  // `text` must outlive the pool.
  void write(ByteWriter& out, std::string_view text);
  void start_section() { last_id_ = 0; }

  u64 copied_text() const { return copied_text_; }
  PackedSection pack() const;

 private:
  std::vector<std::string_view> strings_{""};
  IdTable index_;
  u64 last_id_ = 0;
  u64 copied_text_ = 0;
};

class StringPoolReader {
 public:
  explicit StringPoolReader(const Container& file);

  std::string read(ByteReader& in);
  void start_section() { last_id_ = 0; }

 private:
  std::string_view name_;
  Columns columns_;
  std::vector<std::string_view> strings_{""};
  u64 last_id_ = 0;
  u64 allowance_;
};

}  // namespace tally::format
