#include "binary/unwind/table_writer.h"

#include <algorithm>

#include "binary/unwind/rules.h"

namespace tally::unwind {
namespace {

bool has_personality(const Cie* cie) { return cie != nullptr && cie->personality != 0; }

}  // namespace

u64 TableWriter::begin_record() {
  out_.write(u32{0});
  return out_.size() - sizeof(u32);
}

void TableWriter::end_record(u64 start) {
  out_.pad_to(4);
  out_.overwrite(start, static_cast<u32>(out_.size() - start - sizeof(u32)));
}

u64 TableWriter::cie_offset(const Cie* like) {
  const auto [known, is_new] = cie_offsets_.try_emplace(like, out_.size());
  if (!is_new) return known->second;
  const u64 start = begin_record();
  out_.write(u32{0});
  out_.byte(1);
  out_.c_string(std::string(has_personality(like) ? "zPLR" : "zR") +
                (like != nullptr && like->is_signal_frame ? "S" : ""));
  out_.uleb(1);
  out_.sleb(1);
  out_.byte(kReturnAddress);
  out_.uleb(has_personality(like) ? 7 : 1);
  if (has_personality(like)) {
    out_.byte(encoding::kRelative4 | (like->personality_encoding & encoding::kIndirect));
    write_relative(out_, like->personality, address_);
    out_.byte(encoding::kRelative4);
  }
  out_.byte(encoding::kRelative4);
  end_record(start);
  return start;
}

void TableWriter::add(u64 start, u64 size, const Cie* like, u64 lsda, Bytes program) {
  const u64 cie = cie_offset(like);
  const u64 record = begin_record();
  out_.write(static_cast<u32>(out_.size() - cie));
  write_relative(out_, start, address_);
  out_.write(static_cast<u32>(size));
  out_.uleb(has_personality(like) ? 4 : 0);
  if (has_personality(like)) write_relative(out_, lsda, address_);
  out_.append(program);
  end_record(record);
  index_.emplace_back(start, address_ + record);
}

TableWriter::Result TableWriter::finish() {
  out_.write(u32{0});
  const u64 header_offset = out_.size();
  const u64 header = address_ + header_offset;
  for (const Fde& fde : original_.fdes) index_.emplace_back(fde.start, fde.record_address);
  std::ranges::sort(index_);
  out_.append({{1, encoding::kRelative4, encoding::kUnsigned4, encoding::kDataRelative | encoding::kSigned4}});
  // Debuggers and libunwind read on from here when the search fails, so it names the file's own table.
  write_relative(out_, original_.address != 0 ? original_.address : address_, address_);
  out_.write(static_cast<u32>(index_.size()));
  for (const auto& [start, record] : index_) {
    out_.write(static_cast<u32>(start - header));
    out_.write(static_cast<u32>(record - header));
  }
  return {out_.release(), header_offset};
}

}  // namespace tally::unwind
