#include "profile/format/string_pool.h"

#include <array>

#include "base/support/hash.h"
#include "profile/format/fields.h"

namespace tally::format {

void StringPoolWriter::write(ByteWriter& out, std::string_view text) {
  if (text.empty()) return out.uleb(0);
  const auto next = static_cast<u32>(strings_.size());
  const u32 id = index_.find_or_add(hash64(to_bytes(text)), next, [&](u32 known) { return strings_[known] == text; });
  if (id == next) strings_.push_back(text);
  out.uleb(1 + to_zigzag(id - last_id_));
  last_id_ = id;
  copied_text_ += text.size();
}

PackedSection StringPoolWriter::pack() const {
  std::array<ByteWriter, 2> columns;
  auto& [lengths, text] = columns;
  for (const std::string_view string : std::span(strings_).subspan(1)) {
    lengths.uleb(string.size());
    text.append(to_bytes(string));
  }
  return pack_section(SectionKind::strings, columns);
}

StringPoolReader::StringPoolReader(const Container& file)
    : name_(file.name()), columns_(file.unpack(SectionKind::strings)), allowance_(file.text_allowance()) {
  ByteReader lengths = columns_.next();
  ByteReader text = columns_.next();
  while (!lengths.at_end()) strings_.push_back(to_text(text.take(lengths.uleb())));
}

std::string StringPoolReader::read(ByteReader& in) {
  const u64 reference = in.uleb();
  if (reference == 0) return {};
  last_id_ += from_zigzag(reference - 1);
  if (last_id_ >= strings_.size() || strings_[last_id_].size() > allowance_) fail_damaged(name_);
  allowance_ -= strings_[last_id_].size();
  return std::string(strings_[last_id_]);
}

}  // namespace tally::format
