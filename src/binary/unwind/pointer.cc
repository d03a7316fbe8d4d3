#include "binary/unwind/pointer.h"

#include "base/support/error.h"

namespace tally::unwind {
namespace {

[[noreturn]] void fail_encoding(u8 how) { fail("its unwind tables use the unknown pointer encoding {:#x}", how); }

u64 read_number(ByteReader& reader, u8 how) {
  switch (how & encoding::kFormatMask) {
    case 0x0:
    case 0x4:
    case 0xc: return reader.read<u64>();
    case 0x1: return reader.uleb();
    case 0x2: return reader.read<u16>();
    case 0x3: return reader.read<u32>();
    case 0x9: return reader.sleb();
    case 0xa: return reader.read<i16>();
    case 0xb: return reader.read<i32>();
    default: fail_encoding(how);
  }
}

}  // namespace

u64 read_pointer(ByteReader& reader, u8 how, u64 address) {
  if (how == encoding::kOmitted) return 0;
  const u64 place = address + reader.position();
  const u64 value = read_number(reader, how);
  if (value == 0 || (how & encoding::kBaseMask) == encoding::kAbsolute) return value;
  if ((how & encoding::kBaseMask) != encoding::kPcRelative) fail_encoding(how);
  return place + value;
}

u64 pointer_size(u8 how) {
  switch (how & 0x7) {
    case 0x0:
    case 0x4: return 8;
    case 0x2: return 2;
    case 0x3: return 4;
    default: fail_encoding(how);
  }
}

void write_relative(ByteWriter& out, u64 target, u64 address) {
  out.write(static_cast<u32>(target == 0 ? 0 : target - (address + out.size())));
}

}  // namespace tally::unwind
