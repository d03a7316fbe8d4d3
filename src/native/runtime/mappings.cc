#include "native/runtime/mappings.h"

#include <linux/fcntl.h>

#include "native/runtime/state.h"

namespace tally::runtime {

bool Mapping::parse(const char* line) {
  const auto skip_field = [&] {
    while (*line != ' ' && *line != '\0') line++;
    while (*line == ' ') line++;
  };
  begin = parse_number(line, 16);
  if (*line != '-') return false;
  end = parse_number(++line, 16);
  skip_field();
  permissions = line;
  skip_field();
  offset = parse_number(line, 16);
  for (int field = 0; field < 3; field++) skip_field();
  path = line;
  return end > begin;
}

const char* LineReader::next(i64 file) {
  for (u32 scanned = begin;; scanned++) {
    if (scanned == end) {
      memmove(text, text + begin, end - begin);
      scanned = end -= begin;
      begin = 0;
      error = sys(__NR_read, file, text + end, sizeof text - end);
      if (error <= 0) return nullptr;
      end += static_cast<u32>(error);
    }
    if (text[scanned] != '\n') continue;
    text[scanned] = '\0';
    const char* line = text + begin;
    begin = scanned + 1;
    return line;
  }
}

Mappings::Mappings() : file_(sys(__NR_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)) {
  // Too large for the stack of a signal handler.
  LineReader*& lines = process().map_lines;
  if (lines == nullptr) lines = static_cast<LineReader*>(allocate_private(sizeof *lines));
  lines_ = lines;
  if (lines_ != nullptr) lines_->reset();
}

bool Mappings::next(Mapping& mapping) {
  const char* line = is_open() ? lines_->next(file_.number()) : nullptr;
  return line != nullptr && mapping.parse(line);
}

}  // namespace tally::runtime
