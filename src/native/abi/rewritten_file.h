// Recognises the files that the rewriter has written.
#pragma once

#include "base/support/bytes.h"
#include "native/abi/module.h"

namespace tally::abi {

inline Trailer trailer_of(Bytes file) {
  return file.size() < sizeof(Trailer) ? Trailer{0, 0}
                                       : ByteReader(file.last(sizeof(Trailer)), "the file").read<Trailer>();
}

// By any release of tally.
inline bool is_rewritten(Bytes file) {
  constexpr u64 kVersions = 64;
  return trailer_of(file).magic - (kDescriptorMagic - TALLY_ABI_VERSION) < kVersions;
}

// Null unless this release wrote the file.
inline const Descriptor* find_descriptor(Bytes file) {
  const Trailer trailer = trailer_of(file);
  if (trailer.magic != kDescriptorMagic || trailer.descriptor_offset % alignof(Descriptor) != 0 ||
      trailer.descriptor_offset + u64{sizeof(Descriptor)} > file.size() || trailer.descriptor_offset > file.size()) {
    return nullptr;
  }
  const auto* descriptor = reinterpret_cast<const Descriptor*>(file.data() + trailer.descriptor_offset);
  return descriptor->magic == kDescriptorMagic ? descriptor : nullptr;
}

}  // namespace tally::abi
