// Any bytes as an ELF file, through all of the rewriter: headers, unwind tables, discovery, planning and writing.
#include "native/rewrite/rewrite.h"

extern "C" int LLVMFuzzerTestOneInput(const tally::u8* data, size_t size) {
  using namespace tally;
  static OutputFile out("/dev/null");
  try {
    rewrite::rewrite({data, size}, {.style = {.has_stacks = size % 2 == 1}, .stands_alone = size % 4 >= 2}, out);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
