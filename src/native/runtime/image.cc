#include "native/runtime/image.h"

asm(".pushsection .rodata\n"
    "tally_runtime_begin: .incbin \"" TALLY_RUNTIME_IMAGE
    "\"\n"
    "tally_runtime_end:\n"
    ".popsection");

extern "C" __attribute__((visibility("hidden"))) const tally::u8 tally_runtime_begin[], tally_runtime_end[];

namespace tally::runtime {

Bytes image() { return {tally_runtime_begin, tally_runtime_end}; }

abi::RuntimeHeader header() { return ByteReader(image(), "the runtime").read<abi::RuntimeHeader>(); }

u32 routine(abi::Routine which) { return header().routines[static_cast<int>(which)]; }

}  // namespace tally::runtime
