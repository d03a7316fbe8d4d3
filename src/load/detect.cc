#include "load/detect.h"

#include "format/binary.h"
#include "format/text.h"

namespace tally {

Profile read_profile(Bytes bytes, const std::string& name) {
  if (is_binary_profile(bytes)) return decode_profile(bytes, name);
  return parse_profile(to_text(bytes), name);
}

}  // namespace tally
