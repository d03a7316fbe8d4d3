#include "binary/symbols/line_header.h"

#include <llvm/BinaryFormat/Dwarf.h>

#include "base/support/error.h"

namespace tally::symbols {
namespace {

constexpr std::string_view kWhat = "a line table";

void skip_value(ByteReader& reader, u64 form, u64 offset_size) {
  using namespace llvm::dwarf;
  switch (form) {
    case DW_FORM_string: reader.c_string(); break;
    case DW_FORM_udata: reader.uleb(); break;
    case DW_FORM_block: reader.take(reader.uleb()); break;
    case DW_FORM_data1: reader.take(1); break;
    case DW_FORM_data2: reader.take(2); break;
    case DW_FORM_data4: reader.take(4); break;
    case DW_FORM_data8: reader.take(8); break;
    case DW_FORM_data16: reader.take(16); break;
    case DW_FORM_strp:
    case DW_FORM_line_strp: reader.take(offset_size); break;
    default: fail_damaged(kWhat);
  }
}

// The folders, or the files: pairs of content and form, and then entries with one value of each.
void skip_entries(ByteReader& reader, u64 offset_size) {
  std::vector<u64> forms(reader.read<u8>());
  for (u64& form : forms) {
    reader.uleb();
    form = reader.uleb();
  }
  for (u64 left = reader.uleb(); left > 0 && !forms.empty(); left--) {
    for (const u64 form : forms) skip_value(reader, form, offset_size);
  }
}

}  // namespace

bool has_sound_line_header(Bytes section, u64 offset) {
  try {
    ByteReader reader(section, kWhat);
    reader.seek(offset);
    const u64 offset_size = reader.read<u32>() == llvm::dwarf::DW_LENGTH_DWARF64 ? 8 : 4;
    if (offset_size == 8) reader.take(8);
    if (reader.read<u16>() < 5) return true;
    reader.take(2 + offset_size + 5);  // two sizes, the header's length, and the parameters of the line program
    const u8 opcode_base = reader.read<u8>();
    reader.take(opcode_base > 0 ? opcode_base - 1 : 0);
    skip_entries(reader, offset_size);
    skip_entries(reader, offset_size);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tally::symbols
