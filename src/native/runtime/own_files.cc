#include "native/runtime/own_files.h"

#include <linux/errno.h>
#include <linux/fcntl.h>

#include "native/runtime/connection.h"
#include "native/runtime/frames.h"
#include "native/runtime/mappings.h"
#include "native/runtime/modules.h"
#include "native/runtime/repeatable.h"
#include "native/runtime/retire.h"
#include "native/runtime/windows.h"

namespace tally::runtime {

// /proc/self/maps, as far as it has been read from the kernel and handed on to the program.
struct MapText {
  LineReader lines;
  u32 next;
  u32 end;
  char line[2 * abi::kMaxPath];
};

namespace {

bool is_running_file(const FileStatus& status) {
  return process().is_recorded && status.inode == process().running_inode && status.device == process().running_device;
}

bool is_original(const FileStatus& status) {
  return status.inode == process().original.inode && status.device == process().original.device;
}

// Once the file at its path has been replaced or removed, the recorder's copy stands in for it.
i64 open_original(Thread& thread, i64 running, u64 flags) {
  File file(
      sys(__NR_openat, AT_FDCWD, own_path(process().original.path), (flags & ~u64{O_CREAT | O_TRUNC}) | O_CLOEXEC));
  FileStatus status{};
  if (file && status_of(file.number(), status) && is_original(status)) return file.release();
  Files files;
  files.of[0].reset(running);
  files.is_borrowed = true;
  u32 verdict = 0;
  ask(thread, {.kind = abi::Request::original}, "", files, at<abi::Answer>(word(&verdict)), sizeof verdict);
  return files.of[0].release();
}

bool is_own_process_folder(const char* path) {
  const char* rest = after_prefix(path, "/proc/");
  char own[16] = {};
  const char* digits = own;
  return rest != nullptr && sys(__NR_readlink, "/proc/self", own, sizeof own - 1) > 0 &&
         parse_number(rest, 10) == parse_number(digits, 10);
}

WatchedFile::Kind kind_of(i64 file, const FileStatus& status, u64 flags) {
  constexpr u64 kRandom = 0x108, kUrandom = 0x109;
  constexpr u64 kBlockSizeOfProc = 1024;
  const u32 type = status.mode & FileStatus::kTypeMask;
  if (type == FileStatus::kCharacterDevice && (status.special_device == kRandom || status.special_device == kUrandom)) {
    return process().settings.is_repeatable ? WatchedFile::random_bytes : WatchedFile::none;
  }
  if (type != FileStatus::kRegular || status.size != 0 || status.block_size != kBlockSizeOfProc)
    return WatchedFile::none;
  char path[64];
  read_path_of(file, path, sizeof path);
  const bool is_written = (flags & O_ACCMODE) != O_RDONLY;
  const char* name = last_component(path);
  const WatchedFile::Kind kind = (equals(name, "maps") || equals(name, "smaps")) && process().is_recorded
                                     ? WatchedFile::memory_map
                                 : equals(name, "mem") && is_written                          ? WatchedFile::own_memory
                                 : equals(name, "comm") && is_written && process().has_stacks ? WatchedFile::thread_name
                                                                                              : WatchedFile::none;
  return kind != WatchedFile::none && is_own_process_folder(path) ? kind : WatchedFile::none;
}

WatchedFile* watched(const Thread& thread, i64 file) {
  for (WatchedFile& entry : thread.group->watched) {
    if (entry.kind != WatchedFile::none && entry.number == file) return &entry;
  }
  return nullptr;
}

void watch(const Thread& thread, i64 file, WatchedFile::Kind kind) {
  const Lock lock;
  hook_descriptor_calls();
  for (WatchedFile& entry : thread.group->watched) {
    if (entry.kind != WatchedFile::none) continue;
    if (kind == WatchedFile::memory_map && entry.text == nullptr)
      entry.text = static_cast<MapText*>(allocate_private(sizeof(MapText)));
    if (kind == WatchedFile::memory_map && entry.text == nullptr) return;
    if (kind == WatchedFile::memory_map) entry.text->lines.reset(), entry.text->next = entry.text->end = 0;
    entry.number = static_cast<i32>(file);
    entry.kind = kind;
    return;
  }
}

// A line for one of a module's own segments names the original, as the kernel would have written it.
void edit_line(const char* line, MapText& text) {
  constexpr u32 kPathColumn = 73;
  TextBuilder out(text.line);
  Mapping mapping;
  const Lock lock;
  const Module* module = mapping.parse(line) && mapping.path[0] == '/' ? known_module_at(mapping.begin) : nullptr;
  const abi::Descriptor* file = module != nullptr && module->inode != 0 ? module->rewritten : nullptr;
  if (file == nullptr || module->holds(mapping.begin, file->added.begin, file->added.end)) {
    out.add(line);
  } else {
    const u64 major = (module->device >> 8 & 0xfff) | (module->device >> 32 & ~u64{0xfff});
    const u64 minor = (module->device & 0xff) | (module->device >> 12 & 0xffffff00);
    out.add(line, mapping.permissions + 5 - line).add(mapping.offset - file->file_shift, 16, 8).add(" ");
    out.add(major, 16, 2).add(":").add(minor, 16, 2).add(" ").add(module->inode).add(" ");
    while (out.end() < text.line + kPathColumn) out.add(" ");
    out.add(own_path(code_record(module->code).path()));
  }
  text.next = 0;
  text.end = static_cast<u32>(out.add("\n").end() - text.line);
}

i64 read_map(i64 file, MapText& text, char* buffer, u64 size) {
  u64 done = 0;
  // Like the kernel, it gives a page at most.
  while (done < size && (text.next < text.end || done < kPage)) {
    if (text.next == text.end) {
      const char* line = text.lines.next(file);
      if (line == nullptr) return done != 0 ? static_cast<i64>(done) : text.lines.error;
      edit_line(line, text);
    }
    const u64 count = least<u64>(size - done, text.end - text.next);
    if (!is_readable(word(buffer + done), count)) return -EFAULT;
    memcpy(buffer + done, text.line + text.next, count);
    done += count;
    text.next += static_cast<u32>(count);
  }
  return static_cast<i64>(done);
}

void before_writing_memory(const Registers& r) {
  constexpr int kFromHere = 1;
  struct Part {
    u64 address;
    u64 size;
  };
  const auto number = static_cast<u32>(r.rax);
  const bool has_parts = number == __NR_writev || number == __NR_pwritev || number == __NR_pwritev2;
  const bool has_offset = number != __NR_write && number != __NR_writev && r.r10 != ~u64{0};
  const u64 begin = has_offset ? r.r10 : sys(__NR_lseek, r.rdi, 0, kFromHere);
  u64 size = has_parts ? 0 : r.rdx;
  for (u64 i = 0; has_parts && i < r.rdx && is_readable(r.rsi + i * sizeof(Part), sizeof(Part)); i++)
    size += at<Part>(r.rsi)[i].size;
  before_changing(begin, begin + size, abi::Note::overwritten);
}

void rename_threads(Registers& registers) {
  finish_syscall(registers, run_as_given(registers));
  char path[64];
  read_path_of(static_cast<i64>(registers.rdi), path, sizeof path);
  const char* digits = path + length_of(path) - length_of("/comm");
  while (digits > path && digits[-1] != '/') digits--;
  const u64 tid = parse_number(digits, 10);
  const Lock lock;
  for (Thread* thread = process().threads; thread != nullptr; thread = thread->next) {
    if (thread->state == Thread::running && thread->tid == tid) note_thread_name(*thread);
  }
}

void forget_descriptors(const Thread& thread, u32 first, u32 last) {
  for (WatchedFile& entry : thread.group->watched) {
    if (static_cast<u32>(entry.number) - first <= last - first) entry.kind = WatchedFile::none;
  }
}

}  // namespace

void after_open(Thread& thread, Registers& registers, u64 flags) {
  const auto file = static_cast<i64>(registers.rax);
  FileStatus status{};
  if (process().watches_files) forget_descriptors(thread, static_cast<u32>(file), static_cast<u32>(file));
  if ((flags & O_DIRECTORY) != 0 || !status_of(file, status)) return;
  if (const WatchedFile::Kind kind = kind_of(file, status, flags); kind != WatchedFile::none)
    return watch(thread, file, kind);
  if (!is_running_file(status)) return;
  const File original(open_original(thread, file, flags));
  if (original) sys(__NR_dup3, original.number(), file, flags & O_CLOEXEC);
}

void after_readlink(Registers& registers, i64 folder, u64 path, u64 buffer, u64 size) {
  const char* const given = at<char>(buffer);
  const bool may_be_cut = registers.rax == size;
  bool names_cache = false;
  for (u64 i = 0; i + length_of(abi::kCacheSubfolder) <= registers.rax && !names_cache; i++) {
    names_cache = after_prefix(given + i, abi::kCacheSubfolder) != nullptr;
  }
  if (!process().is_recorded || given[0] != '/' || (!may_be_cut && !names_cache)) return;
  char named[abi::kMaxPath] = {};
  char own[abi::kMaxPath + 16] = {};
  if (sys(__NR_readlinkat, folder, path, named, sizeof named - 1) <= 0 ||
      sys(__NR_readlink, "/proc/thread-self/exe", own, sizeof own - 1) <= 0 || !equals(named, own)) {
    return;
  }
  const char* original = own_path(process().original.path);
  FileStatus status{};
  const i64 result = sys(__NR_newfstatat, AT_FDCWD, original, &status, 0);
  const bool is_gone = (result == -ENOENT || (result == 0 && !is_original(status))) &&
                       !ends_with(original, " (deleted)") && !process().has_changed_root;
  TextBuilder(own).add(original).add(is_gone ? " (deleted)" : "");
  // What the longer name left behind would spoil a buffer that the program had cleared.
  memset(at<void>(buffer), 0, registers.rax);
  registers.rax = least<u64>(length_of(own), size);
  memcpy(at<void>(buffer), own, registers.rax);
}

void after_stat(FileStatus& status) {
  FileStatus original{};
  if (!is_running_file(status)) return;
  if (sys(__NR_newfstatat, AT_FDCWD, own_path(process().original.path), &original, 0) == 0 && is_original(original))
    status = original;
  status.device = process().original.device;
  status.inode = process().original.inode;
}

void after_statx(const Registers& r) {
  constexpr u64 kInodeOffset = 32;
  constexpr u64 kDeviceOffset = 136;
  const u32* device = at<u32>(r.r8 + kDeviceOffset);
  const FileStatus status{.device = u64{device[0]} << 8 | (device[1] & 0xff) | u64{device[1] & ~0xffU} << 12,
                          .inode = *at<u64>(r.r8 + kInodeOffset)};
  if (is_running_file(status)) sys(__NR_statx, AT_FDCWD, own_path(process().original.path), r.rdx, r.r10, r.r8);
}

void before_using_descriptor(Thread& thread, Registers& r) {
  const auto number = static_cast<u32>(r.rax);
  const auto first = static_cast<u32>(r.rdi);
  if (number == __NR_close || number == __NR_close_range || number == __NR_dup2 || number == __NR_dup3) {
    const auto second = static_cast<u32>(r.rsi);
    const bool closes_later = number == __NR_close_range && r.rdx != 0;
    if (!closes_later)
      forget_descriptors(thread, number == __NR_dup2 || number == __NR_dup3 ? second : first,
                         number == __NR_close ? first : second);
    protect_kept_descriptors(thread, r);
    return;
  }
  const WatchedFile* file = watched(thread, first);
  const bool reads = number == __NR_read || number == __NR_pread64;
  if (file == nullptr) return;
  switch (file->kind) {
    case WatchedFile::memory_map:
      if (number == __NR_lseek && r.rdx == 0) file->text->lines.reset(), file->text->next = file->text->end = 0;
      if (number == __NR_read) finish_syscall(r, read_map(first, *file->text, at<char>(r.rsi), r.rdx));
      return;
    case WatchedFile::random_bytes:
      if (!reads || !is_readable(r.rsi, r.rdx)) return;
      fill_repeatably(at<u8>(r.rsi), r.rdx);
      return finish_syscall(r, static_cast<i64>(r.rdx));
    case WatchedFile::own_memory:
      if (!reads && number != __NR_lseek) before_writing_memory(r);
      return;
    default:
      if (number == __NR_write) rename_threads(r);
  }
}

}  // namespace tally::runtime
