#pragma once

#include <map>
#include <vector>

#include "binary/unwind/frame_table.h"

namespace tally::unwind {

// Writes FDEs for new code, and an .eh_frame_hdr that lists them together with a file's own.
class TableWriter {
 public:
  // The records will be loaded at `address`.
  TableWriter(const FrameTable& original, u64 address) : original_(original), address_(address) {}

  // The FDE has the personality of `like`, if given. `program` comes from a ProgramWriter.
  void add(u64 start, u64 size, const Cie* like, u64 lsda, Bytes program);

  struct Result {
    std::vector<u8> bytes;
    u64 header_offset = 0;  // the header is last
  };
  Result finish();

 private:
  u64 cie_offset(const Cie* like);
  u64 begin_record();
  void end_record(u64 start);

  const FrameTable& original_;
  u64 address_;
  ByteWriter out_;
  std::map<const Cie*, u64> cie_offsets_;
  std::vector<std::pair<u64, u64>> index_;  // code start, record address
};

}  // namespace tally::unwind
