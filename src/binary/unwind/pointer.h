// The pointer encodings (DW_EH_PE_*) of .eh_frame and exception tables.
#pragma once

#include "base/support/bytes.h"

namespace tally::unwind {

namespace encoding {
constexpr u8 kAbsolute = 0x00;
constexpr u8 kUleb = 0x01;
constexpr u8 kUnsigned4 = 0x03;
constexpr u8 kSigned4 = 0x0b;
constexpr u8 kFormatMask = 0x0f;
constexpr u8 kPcRelative = 0x10;
constexpr u8 kDataRelative = 0x30;
constexpr u8 kBaseMask = 0x70;
constexpr u8 kIndirect = 0x80;
constexpr u8 kOmitted = 0xff;
constexpr u8 kRelative4 = kPcRelative | kSigned4;
}  // namespace encoding

// Reads a pointer from data that is loaded at `address`. Zero stays zero, and an indirect pointer is not followed.
u64 read_pointer(ByteReader& reader, u8 how, u64 address);

// Fails for an encoding of variable size.
u64 pointer_size(u8 how);

// Writes `target` as kRelative4 into data that will be loaded at `address`. Zero stays zero.
void write_relative(ByteWriter& out, u64 target, u64 address);

}  // namespace tally::unwind
