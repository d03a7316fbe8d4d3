#include "tool/load/detect.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/support/error.h"
#include "base/support/file.h"
#include "binary/elf/file.h"
#include "binary/symbols/archive.h"
#include "compiler/ir/counter_file.h"
#include "native/solve/raw_profile.h"
#include "profile/format/binary.h"
#include "profile/format/profile_output.h"
#include "profile/format/text.h"

namespace tally {
namespace {

bool starts_as_profile(Bytes start) {
  return is_binary_profile(start) || symbols::is_archive(start) || ir::is_counter_file(start) ||
         solve::is_raw_profile(start) || is_text_profile(to_text(start));
}

// A stand-alone copy holds a lock on its file for as long as it runs.
bool is_locked(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace

MappedFile read_profile_file(const std::string& path) {
  const std::string name = path == "-" ? "stdin" : path;
  const Descriptor file = path == "-" ? Descriptor(dup(STDIN_FILENO)) : open_to_read(path);
  return MappedFile::copy_of(file.get(), name, [&](Bytes start) {
    // The reader knows best what is wrong with it.
    if (!starts_as_profile(start)) read_profile(start, name);
  });
}

Profile read_profile(Bytes bytes, const std::string& name) {
  if (is_binary_profile(bytes)) return decode_profile(bytes, name);
  if (symbols::is_archive(bytes)) return decode_profile(symbols::Archive(bytes, name).profile(), name);
  if (ir::is_counter_file(bytes)) return ir::read_counter_file(bytes, name);
  if (solve::is_raw_profile(bytes)) return solve::read_raw_profile(bytes, name, is_locked(name));
  if (elf::has_elf_magic(bytes)) fail("{0} is a program, not a profile; make one with `tally record -- {0}`", name);
  return parse_profile(to_text(bytes), name);
}

bool holds_profile(const std::string& path) { return starts_as_profile(start_of_file(path)); }

}  // namespace tally
