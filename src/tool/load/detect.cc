#include "tool/load/detect.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/support/error.h"
#include "base/support/file.h"
#include "binary/elf/file.h"
#include "compiler/ir/counter_file.h"
#include "native/solve/raw_profile.h"
#include "profile/format/binary.h"
#include "profile/format/text.h"

namespace tally {

Profile read_profile(Bytes bytes, const std::string& name) {
  if (is_binary_profile(bytes)) return decode_profile(bytes, name);
  if (ir::is_counter_file(bytes)) return ir::read_counter_file(bytes, name);
  if (solve::is_raw_profile(bytes)) return solve::read_raw_profile(bytes, name);
  if (elf::has_elf_magic(bytes)) fail("{0} is a program, not a profile; make one with `tally record -- {0}`", name);
  return parse_profile(to_text(bytes), name);
}

bool holds_profile(const std::string& path) {
  struct stat status{};
  if (path == "-" || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || access(path.c_str(), R_OK) != 0)
    return false;
  const MappedFile file(path);
  const Bytes bytes = file.bytes();
  return is_binary_profile(bytes) || ir::is_counter_file(bytes) || solve::is_raw_profile(bytes) ||
         to_text(bytes).starts_with(kTextMagic);
}

}  // namespace tally
