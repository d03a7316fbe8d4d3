#include "base/support/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace tally {

u64 hash64(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string content_hash(Bytes bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace tally
