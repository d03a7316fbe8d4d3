#include "base/support/compress.h"

#include <zstd.h>

#include "base/support/error.h"

namespace tally {

std::vector<u8> compress(Bytes bytes, int level) {
  std::vector<u8> frame(ZSTD_compressBound(bytes.size()));
  const size_t size = ZSTD_compress(frame.data(), frame.size(), bytes.data(), bytes.size(), level);
  if (ZSTD_isError(size) != 0) fail("cannot compress: {}", ZSTD_getErrorName(size));
  frame.resize(size);
  frame.shrink_to_fit();
  return frame;
}

std::vector<u8> decompress(Bytes frame, u64 max_size, std::string_view what) {
  const u64 size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size >= ZSTD_CONTENTSIZE_ERROR || size > max_size) fail_damaged(what);
  std::vector<u8> bytes(size);
  if (ZSTD_decompress(bytes.data(), size, frame.data(), frame.size()) != size) fail_damaged(what);
  return bytes;
}

}  // namespace tally
