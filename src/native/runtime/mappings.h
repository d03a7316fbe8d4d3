// Reads /proc/self/maps.
#pragma once

#include "native/abi/counter_file.h"
#include "native/runtime/system.h"

namespace tally::runtime {

// One line: BEGIN-END PERMISSIONS OFFSET DEVICE INODE PATH
struct Mapping {
  u64 begin = 0;
  u64 end = 0;
  const char* permissions = nullptr;
  u64 offset = 0;
  const char* path = nullptr;  // empty for anonymous memory

  // False if the line has another form.
  bool parse(const char* line);
};

// Gives the lines of a descriptor one by one, each ended by a zero in place of its newline.
struct LineReader {
  // Null at the end, and on an error, which is then in `error`.
  const char* next(i64 file);
  void reset() { begin = end = 0; }

  u32 begin;
  u32 end;
  i64 error;
  char text[2 * abi::kMaxPath];
};

// The process's mappings, by address. Only one of these exists at a time: the caller holds the Lock.
class Mappings {
 public:
  Mappings();
  bool is_open() const { return file_ && lines_ != nullptr; }
  // The mapping's text is valid until the next call.
  bool next(Mapping& mapping);

 private:
  File file_;
  LineReader* lines_;
};

}  // namespace tally::runtime
