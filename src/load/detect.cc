#include "load/detect.h"

#include "format/binary.h"
#include "format/text.h"
#include "ir/counter_file.h"
#include "solve/raw_profile.h"

namespace tally {

Profile read_profile(Bytes bytes, const std::string& name) {
  if (is_binary_profile(bytes)) return decode_profile(bytes, name);
  if (ir::is_counter_file(bytes)) return ir::read_counter_file(bytes, name);
  if (solve::is_raw_profile(bytes)) return solve::read_raw_profile(bytes, name);
  return parse_profile(to_text(bytes), name);
}

}  // namespace tally
