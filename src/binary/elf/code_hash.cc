#include "binary/elf/code_hash.h"

#include <algorithm>

#include "base/support/hash.h"

namespace tally::elf {

std::string code_hash(const File& file) {
  ByteWriter hashes;
  for (const Elf64_Phdr& segment : file.segments()) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    Bytes code = file.content(segment);
    // The first segment can hold the ELF header, in which `strip` changes the place and number of the sections.
    if (segment.p_offset == 0) code = code.subspan(std::min<size_t>(file.header().e_ehsize, code.size()));
    hashes.uleb(segment.p_vaddr);
    hashes.append(to_bytes(content_hash(code)));
  }
  return content_hash(hashes.bytes());
}

}  // namespace tally::elf
