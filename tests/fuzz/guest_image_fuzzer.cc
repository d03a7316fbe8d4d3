#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "base/support/error.h"
#include "binary/symbols/firmware_image.h"

using namespace tally;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
  const Descriptor file(memfd_create("image", 0));
  if (write(file.get(), data, size) != static_cast<ssize_t>(size)) std::abort();
  try {
    const guest::Image image(fmt::format("/proc/self/fd/{}", file.get()));
    for (const guest::Image::Segment& segment : image.segments()) {
      if (!segment.bytes.empty() && image.bytes_at(segment.address).empty()) std::abort();
      image.is_fixed_code(segment.address);
      if (const auto* function = image.function_at(segment.address)) image.frame_address(*function);
    }
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
