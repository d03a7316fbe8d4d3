#include "binary/unwind/frame_table.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/support/error.h"

namespace tally::unwind {
namespace {

constexpr std::string_view kWhat = "its unwind table";

struct Record {
  ByteReader body;  // positioned after the id
  u64 address;      // of the id
  u32 id;
};

// Nothing for the terminator.
std::optional<Record> read_record(const elf::File& file, u64 address) {
  ByteReader reader(file.loaded_from(address), kWhat);
  if (reader.remaining() < sizeof(u32)) return std::nullopt;
  const u32 length = reader.read<u32>();
  if (length == 0) return std::nullopt;
  ByteReader body(reader.take(length), kWhat);
  const u32 id = body.read<u32>();
  return Record{body, address + sizeof length, id};
}

void read_augmentation(std::string_view letters, Record& record, Cie& cie) {
  ByteReader& in = record.body;
  const u64 size = in.uleb();
  const u64 end = in.position() + size;
  for (const char letter : letters) {
    if (letter == 'R') {
      cie.range_encoding = in.read<u8>();
    } else if (letter == 'L') {
      cie.lsda_encoding = in.read<u8>();
    } else if (letter == 'P') {
      cie.personality_encoding = in.read<u8>();
      cie.personality = read_pointer(in, cie.personality_encoding, record.address);
    } else if (letter == 'S') {
      cie.is_signal_frame = true;
    } else {
      break;
    }
  }
  in.seek(end);
}

Cie read_cie(const elf::File& file, u64 address) {
  std::optional<Record> record = read_record(file, address);
  if (!record || record->id != 0) fail_damaged(kWhat);
  ByteReader& in = record->body;
  Cie cie;
  const u8 version = in.read<u8>();
  const std::string_view augmentation = in.c_string();
  if (version >= 4) in.take(2);  // the sizes of an address and of a segment
  cie.code_alignment = in.uleb();
  cie.data_alignment = in.sleb();
  cie.return_register = version == 1 ? in.read<u8>() : in.uleb();
  cie.has_augmentation_data = augmentation.starts_with('z');
  if (cie.has_augmentation_data) {
    read_augmentation(augmentation.substr(1), *record, cie);
  } else if (!augmentation.empty()) {
    fail_damaged(kWhat);
  }
  cie.instructions = in.take(in.remaining());
  return cie;
}

// A static program registers its table at start-up, so no header needs to name it. It begins with a CIE of version 1
// whose augmentation starts with 'z', and an FDE that points back to that. Returns 0 if there is none.
u64 find_unlisted_table(const elf::File& file) {
  constexpr std::string_view kIdAndVersion("\0\0\0\0\1z", 6);
  constexpr u32 kLongestCie = 64;
  for (const Elf64_Phdr& segment : file.segments()) {
    const std::string_view bytes = segment.p_type == PT_LOAD ? to_text(file.content(segment)) : "";
    for (size_t id = bytes.find(kIdAndVersion, sizeof(u32)); id != std::string_view::npos;
         id = bytes.find(kIdAndVersion, id + 1)) {
      ByteReader in(to_bytes(bytes.substr(id - sizeof(u32))), kWhat);
      const u32 length = in.read<u32>();
      if (id % sizeof(u32) != 0 || length > kLongestCie || in.remaining() < length + 2 * sizeof(u32)) continue;
      in.take(length + sizeof(u32));
      if (in.read<u32>() == length + 2 * sizeof(u32)) return segment.p_vaddr + id - sizeof(u32);
    }
  }
  return 0;
}

class TableReader {
 public:
  explicit TableReader(const elf::File& file) : file_(file) {}

  FrameTable read() {
    if (const Elf64_Phdr* header = file_.find_segment(PT_GNU_EH_FRAME); header != nullptr && header->p_filesz > 0) {
      read_through_header(*header);
    } else if (const elf::Section* section = file_.find_section(".eh_frame")) {
      table_.address = section->header.sh_addr;
      read_in_sequence(table_.address + section->header.sh_size);
    } else if (file_.sections().empty()) {
      table_.address = find_unlisted_table(file_);
      if (table_.address != 0) read_in_sequence(~u64{0});
    }
    std::ranges::stable_sort(table_.fdes, {}, &Fde::start);
    return std::move(table_);
  }

 private:
  // The search table is what unwinders go by, and the section behind it may have no terminator.
  void read_through_header(const Elf64_Phdr& header) {
    ByteReader in(file_.loaded_from(header.p_vaddr), kWhat);
    const auto [version, table_how, count_how, entry_how] = in.read<std::array<u8, 4>>();
    if (version != 1) fail_damaged(kWhat);
    table_.address = read_pointer(in, table_how, header.p_vaddr);
    if (count_how == encoding::kOmitted || entry_how != (encoding::kDataRelative | encoding::kSigned4)) {
      const elf::Section* section = file_.find_section(".eh_frame");
      return read_in_sequence(section != nullptr ? section->header.sh_addr + section->header.sh_size : ~u64{0});
    }
    for (u64 count = read_pointer(in, count_how, header.p_vaddr); count > 0; count--) {
      in.read<i32>();
      if (std::optional<Record> record = read_record(file_, header.p_vaddr + in.read<i32>())) add(*record);
    }
  }

  void read_in_sequence(u64 end) {
    for (u64 address = table_.address; address < end;) {
      std::optional<Record> record = read_record(file_, address);
      if (!record) return;
      address = record->address + record->body.position() + record->body.remaining();
      add(*record);
    }
  }

  void add(Record& record) {
    if (record.id == 0) return;
    const u64 cie_address = record.address - static_cast<i32>(record.id);
    const auto [known, is_new] = cie_at_.try_emplace(cie_address, table_.cies.size());
    if (is_new) table_.cies.push_back(read_cie(file_, cie_address));
    const Cie& cie = table_.cies[known->second];

    ByteReader& in = record.body;
    Fde fde{.record_address = record.address - sizeof(u32), .cie = known->second};
    fde.start = read_pointer(in, cie.range_encoding, record.address);
    fde.size = read_pointer(in, cie.range_encoding & encoding::kFormatMask, 0);
    if (cie.has_augmentation_data) {
      const u64 size = in.uleb();
      const u64 end = in.position() + size;
      if (size > 0) fde.lsda = read_pointer(in, cie.lsda_encoding, record.address);
      in.seek(end);
    }
    fde.instructions = in.take(in.remaining());
    if (fde.start != 0 && fde.size != 0) table_.fdes.push_back(fde);
  }

  const elf::File& file_;
  FrameTable table_;
  std::map<u64, u32> cie_at_;
};

}  // namespace

const Fde* FrameTable::find(u64 code_address) const {
  const auto after = std::ranges::upper_bound(fdes, code_address, {}, &Fde::start);
  if (after == fdes.begin() || code_address - after[-1].start >= after[-1].size) return nullptr;
  return &after[-1];
}

FrameTable read_frame_table(const elf::File& file) {
  FrameTable table = TableReader(file).read();
  std::vector<u64> lsdas;
  for (const Fde& fde : table.fdes) {
    if (fde.lsda != 0) lsdas.push_back(fde.lsda);
  }
  std::ranges::sort(lsdas);
  for (Fde& fde : table.fdes) {
    if (const auto next = std::ranges::upper_bound(lsdas, fde.lsda); next != lsdas.end()) fde.next_lsda = *next;
  }
  return table;
}

}  // namespace tally::unwind
