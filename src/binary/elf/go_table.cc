// After a header, the table has an index of pairs (start of a function, offset of its record). A record holds the
// offsets of the function's name and of its value tables. A value table is a list of pairs (change of the value, bytes
// of code for which it holds): starting from -1, the pairs (+11, 4), (+1, 9) say "line 10 for 4 bytes, line 11 for 9".
#include "binary/elf/go_table.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/support/error.h"
#include "binary/elf/dynamic.h"

namespace tally::elf {
namespace {

constexpr std::string_view kWhat = "Go's function table";

// The first four bytes, for each GoTable::Version.
constexpr std::array<u32, 4> kMagics{0xfffffffb, 0xfffffffa, 0xfffffff0, 0xfffffff1};

// The 32-bit fields of a record, after its start address.
constexpr u32 kNameField = 0;
constexpr u32 kFileTableField = 4;
constexpr u32 kLineTableField = 5;
constexpr u32 kUnitField = 7;
constexpr u32 kFirstLineField = 8;

Bytes rest_of(Bytes bytes, u64 offset) { return slice(bytes, offset, bytes.size() - offset, kWhat); }

u32 u32_at(Bytes bytes, u64 offset) { return ByteReader(rest_of(bytes, offset), kWhat).read<u32>(); }

std::string_view string_at(Bytes bytes, u64 offset) { return ByteReader(rest_of(bytes, offset), kWhat).c_string(); }

bool is_header(Bytes bytes) {
  return bytes.size() >= 8 && std::ranges::count(kMagics, u32_at(bytes, 0)) > 0 && bytes[4] == 0 && bytes[5] == 0 &&
         (bytes[6] == 1 || bytes[6] == 2 || bytes[6] == 4) && (bytes[7] == 4 || bytes[7] == 8);
}

std::optional<u64> address_of_table(const File& file) {
  for (const char* name : {".gopclntab", ".data.rel.ro.gopclntab"}) {
    const Section* section = file.find_section(name);
    if (section != nullptr && !file.content(*section).empty()) return section->header.sh_addr;
  }
  // When a C linker makes a position-independent program, it puts the table somewhere in .data.rel.ro.
  const Section* data = file.find_section(".data.rel.ro");
  const bool is_go = file.find_section(".go.buildinfo") != nullptr || file.find_section(".note.go.buildid") != nullptr;
  if (!is_go || data == nullptr) return std::nullopt;
  const Bytes bytes = file.content(*data);
  for (u64 offset = 0; offset < bytes.size(); offset += sizeof(u32)) {
    if (is_header(bytes.subspan(offset))) return data->header.sh_addr + offset;
  }
  return std::nullopt;
}

// Some linkers leave a pointer's place zero and give its value only in the relocation.
std::map<u64, u64> relocated_pointers(const File& file) {
  std::map<u64, u64> pointers;
  if (!file.is_64_bit()) return pointers;
  for (const Relocation& relocation : Dynamic(file).relocations(R_X86_64_RELATIVE)) {
    if (relocation.symbol == 0) pointers.emplace_hint(pointers.end(), relocation.address, relocation.addend);
  }
  return pointers;
}

}  // namespace

// `value` holds up to the address `end`.
struct GoTable::Run {
  u64 end;
  u32 value;
};

std::optional<GoTable> GoTable::find(const File& file) {
  const std::optional<u64> address = address_of_table(file);
  return address ? std::optional(GoTable(file, *address)) : std::nullopt;
}

GoTable::GoTable(const File& file, u64 address) {
  const Bytes table = file.loaded_from(address);
  if (!is_header(table)) fail("{} is damaged, or newer than this tally", kWhat);
  version_ = static_cast<Version>(std::ranges::find(kMagics, u32_at(table, 0)) - kMagics.begin());
  instruction_unit_ = table[6];
  word_size_ = table[7];
  ByteReader header(table.subspan(8), kWhat);
  function_count_ = read_word(header);
  if (function_count_ > table.size()) fail_damaged(kWhat);
  if (version_ == Version::go1_2) {
    names_ = file_names_ = value_tables_ = records_ = table;
    index_ = rest_of(table, 8 + word_size_);
    unit_files_ = rest_of(table, u32_at(index_, (2 * function_count_ + 1) * word_size_));
    return;
  }
  read_word(header);  // the number of files
  if (version_ >= Version::go1_18) text_start_ = read_word(header);
  for (Bytes* part : {&names_, &unit_files_, &file_names_, &value_tables_, &records_}) {
    *part = rest_of(table, read_word(header));
  }
  index_ = records_;
  if (version_ >= Version::go1_18 && text_start_ == 0) text_start_ = find_text_start(file, address);
}

u64 GoTable::read_word(ByteReader& reader) const { return word_size_ == 8 ? reader.read<u64>() : reader.read<u32>(); }

// Since Go 1.26, only the runtime's `moduledata` says where Go's code starts. That structure begins with a pointer to
// the table and one to the table's names, by which it can be found.
u64 GoTable::find_text_start(const File& file, u64 address) const {
  constexpr u64 kTextWord = 22;
  const std::map<u64, u64> relocated = relocated_pointers(file);
  const auto pointer_at = [&](u64 place) -> u64 {
    if (const auto found = relocated.find(place); found != relocated.end()) return found->second;
    ByteReader reader(file.loaded_from(place), kWhat);
    return reader.remaining() >= word_size_ ? read_word(reader) : 0;
  };
  const u64 names = address + (names_.data() - file.loaded_from(address).data());
  for (const char* name : {".go.module", ".noptrdata"}) {
    const Section* section = file.find_section(name);
    const u64 size = section != nullptr ? file.content(*section).size() : 0;
    for (u64 offset = 0; offset < size; offset += word_size_) {
      const u64 place = section->header.sh_addr + offset;
      if (pointer_at(place) == address && pointer_at(place + word_size_) == names) {
        return pointer_at(place + kTextWord * word_size_);
      }
    }
  }
  fail_damaged(kWhat);
}

u32 GoTable::field(u64 record, u32 index) const {
  return u32_at(rest_of(records_, record),
                (version_ >= Version::go1_18 ? sizeof(u32) : word_size_) + sizeof(u32) * index);
}

std::vector<GoFunction> GoTable::functions() const {
  ByteReader index(index_, kWhat);
  const auto read_entry = [&] { return version_ >= Version::go1_18 ? index.read<u32>() : read_word(index); };
  std::vector<GoFunction> functions;
  for (u64 start = text_start_ + read_entry(); functions.size() < function_count_;) {
    const u64 record = read_entry();
    const u64 next = text_start_ + read_entry();
    if (next < start) fail_damaged(kWhat);
    GoFunction function{start, next - start, string_at(names_, field(record, kNameField)), 0, record};
    if (const std::vector<Run> lines = runs(function, kLineTableField); !lines.empty()) {
      function.size = lines.back().end - start;
      function.first_line = version_ >= Version::go1_20 ? field(record, kFirstLineField) : lines.front().value;
    }
    functions.push_back(function);
    start = next;
  }
  return functions;
}

std::vector<GoTable::Run> GoTable::runs(const GoFunction& function, u32 field_index) const {
  std::vector<Run> runs;
  const u32 offset = field(function.record, field_index);
  if (offset == 0) return runs;
  ByteReader reader(rest_of(value_tables_, offset), kWhat);
  const u64 end = function.address + function.size;
  for (Run run{function.address, ~u32{0}}; run.end < end; runs.push_back(run)) {
    const auto zigzag = static_cast<u32>(reader.uleb());
    if (zigzag == 0 && !runs.empty()) break;
    run.value += (zigzag & 1) != 0 ? ~(zigzag >> 1) : zigzag >> 1;
    run.end += std::min(reader.uleb() * instruction_unit_, end - run.end);
  }
  return runs;
}

std::string_view GoTable::file_name(const GoFunction& function, u32 number) const {
  constexpr u32 kNone = ~u32{0};
  if (number == kNone || (version_ == Version::go1_2 && number == 0)) return {};
  const u64 first = version_ == Version::go1_2 ? 0 : field(function.record, kUnitField);
  const u32 offset = u32_at(unit_files_, sizeof(u32) * (first + number));
  return offset == kNone ? std::string_view() : string_at(file_names_, offset);
}

std::vector<GoLine> GoTable::lines_of(const GoFunction& function) const {
  const std::vector<Run> files = runs(function, kFileTableField);
  const std::vector<Run> numbers = runs(function, kLineTableField);
  std::vector<GoLine> lines;
  u64 address = function.address;
  for (auto file = files.begin(), number = numbers.begin(); file != files.end() && number != numbers.end();) {
    const u64 end = std::min(file->end, number->end);
    lines.push_back({address, end, file_name(function, file->value), number->value});
    address = end;
    if (file->end == end) ++file;
    if (number->end == end) ++number;
  }
  return lines;
}

}  // namespace tally::elf
