// The file is sparse, and a page gets its place on the disk when it is first touched. If the disk is full by then, the
// kernel sends SIGBUS. So on a disk with little room, or where the runtime does not get the program's signals, the
// room is reserved in advance.
#include "native/runtime/output_file.h"

#include <linux/auxvec.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/resource.h>

#include "native/runtime/counter_file.h"
#include "native/runtime/modules.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

u64 free_bytes(i64 file) {
  struct {
    u64 type, block_size, blocks, free, available, rest[10];
  } disk{};
  return sys(__NR_fstatfs, file, &disk) == 0 && disk.blocks != 0 ? disk.available * disk.block_size : ~u64{0};
}

bool lengthen(i64 file, u64 old_size, u64 size) {
  constexpr u64 kPlenty = u64{4} << 30;
  rlimit64 limit{};
  // Passing this limit would kill the program.
  if (sys(__NR_prlimit64, 0, RLIMIT_FSIZE, 0, &limit) == 0 && size > limit.rlim_cur) return false;
  const u64 room = free_bytes(file);
  if (process().reserves_disk || room < kPlenty) {
    const i64 result = sys(__NR_fallocate, file, 0, old_size, size - old_size);
    if (result == 0) return true;
    if (result == -ENOSPC || result == -EDQUOT || room < 2 * (size - old_size)) {
      sys(__NR_ftruncate, file, old_size);
      return false;
    }
  }
  return sys(__NR_ftruncate, file, size) == 0;
}

void name_output(u64 attempt) {
  Process& self = process();
  const char* pattern = self.name;
  const char* extension = pattern + length_of(pattern);
  for (const char* next = last_component(pattern); *next != '\0'; next++) {
    if (*next == '.' && next != last_component(pattern)) extension = next;
  }
  TextBuilder name(self.output);
  for (const char* next = pattern;; next++) {
    if (next == extension && attempt != 0) name.add(".").add(attempt);
    if (*next == '\0') return;
    if (next[0] == '%' && next[1] == 'p') {
      name.add(self.pid);
      next++;
    } else {
      name.add(next, 1);
    }
  }
}

i64 create_output() {
  for (u64 attempt = 0; process().name[0] != '\0'; attempt++) {
    name_output(attempt);
    const i64 file = sys(__NR_openat, AT_FDCWD, process().output, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file != -EEXIST || length_of(process().output) + 1 == abi::kMaxPath) return file;
  }
  return -EPERM;
}

void tell_of_loss() {
  if (process().record->has_losses == 0)
    tell_user("some counts are lost, since there is no room for ", process().output);
}

}  // namespace

void choose_output(const InitialStack& stack) {
  Process& self = process();
  // The caller of a set-id program chooses its environment, its name and its folder, and must not choose where it
  // creates files.
  if (stack.auxiliary(AT_SECURE) != 0) return tell_user("a set-id copy keeps no counts");
  const char* keeps = stack.variable("TALLY_KEEP_ARGUMENTS=");
  self.settings.keeps_arguments = keeps != nullptr && equals(keeps, "1");
  const char* setting = stack.variable("TALLY_OUTPUT=");
  const char* name = at<char>(stack.auxiliary(AT_EXECFN));
  if (setting != nullptr && *setting == '\0') setting = nullptr;
  // Absolute, since the program may change its folder before it forks.
  const bool has_folder =
      (setting == nullptr || *setting != '/') && sys(__NR_getcwd, self.output, sizeof self.output) > 0;
  TextBuilder pattern(self.name);
  if (has_folder) pattern.add(self.output).add("/");
  if (setting != nullptr) {
    pattern.add(setting);
  } else {
    pattern.add(name != nullptr ? last_component(name) : "program").add(".%p.tally");
  }
}

void open_output() {
  constexpr u32 kFirstPages = 4;
  constexpr u64 kExclusiveLock = 2;
  Process& self = process();
  const File file(create_output());
  FileStatus status{};
  const bool is_usable =
      file && lengthen(file.number(), 0, kFirstPages * kPage) && sys(__NR_fstat, file.number(), &status) == 0;
  // The mapping keeps the lock, by which a reader knows that the file is still being written.
  if (is_usable) sys(__NR_flock, file.number(), kExclusiveLock);
  use_file(is_usable ? file.number() : -1);
  if (self.file.header == nullptr) die("the program has no address space left for counters");
  *self.file.header = {.capacity = kFirstPages, .settings = self.settings};
  self.file.descriptor = -1;
  self.output_inode = status.inode;
  if (self.file.is_private && file) sys(__NR_unlink, self.output);
  if (self.file.is_private && self.name[0] != '\0') {
    tell_user("this run's counts are not kept; set TALLY_OUTPUT to a place with room, not ", self.output);
  }
  begin_record();
  constexpr u64 kNeverBlocks = 1;
  sys(__NR_getrandom, self.record->id, sizeof self.record->id, kNeverBlocks);
}

bool grow_output(u64 pages) {
  Process& self = process();
  if (self.is_recorded) return false;
  // Some slack, for a program that gives up its right to the file.
  constexpr u64 kSlackPages = 512;
  const u64 capacity = pages + pages / 4 + kSlackPages;
  const File file(sys(__NR_openat, AT_FDCWD, self.output, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  FileStatus status{};
  if (file && sys(__NR_fstat, file.number(), &status) == 0 && status.inode == self.output_inode) {
    const u64 attempts[] = {capacity, pages};
    for (const u64 attempt : attempts) {
      if (attempt > abi::kNone || !lengthen(file.number(), self.file.header->capacity * kPage, attempt * kPage))
        continue;
      self.file.header->capacity = static_cast<u32>(attempt);
      return true;
    }
  }
  if (self.record != nullptr) tell_of_loss();
  return false;
}

bool recover_from_full_disk(u64 address) {
  if (process().is_recorded || !is_runtime_memory(address)) return false;
  if (!map_anonymous(align_down(address, kPage), kPage)) return false;
  tell_of_loss();
  note_loss();
  return true;
}

}  // namespace tally::runtime
