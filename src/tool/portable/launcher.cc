// The tarball's bin/tally. It starts tally with the loader and the C library that came with it, not the system's.
//
// A program names its loader by an absolute path, but the tarball may be unpacked anywhere. The usual way out, to run
// `ld.so PROGRAM`, makes /proc/self/exe the loader; and tally starts its rewriter, and finds its plugins, through that
// link. So this static program does what the kernel does for a dynamic one, without an exec: it maps the program and
// the loader, describes them in the auxiliary vector, and jumps to the loader with the stack that it was given.
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>
#include <span>

#include "base/support/integers.h"

namespace {

using tally::u64;

constexpr int kOwnFailure = 125;
constexpr u64 kPageSize = 4096;
// Stands in for the first letter of a variable that the loader must not see.
constexpr char kHidden = '\1';

struct Mapped {
  u64 base = 0;
  u64 entry = 0;
  u64 segments = 0;  // the address of the program headers
  u64 segment_count = 0;
};

char** initial_stack;
char** environment;
u64 program_entry;

u64 page_start(u64 address) { return address & -kPageSize; }
u64 page_end(u64 address) { return page_start(address + kPageSize - 1); }

bool map_segment(int file, u64 base, const Elf64_Phdr& segment) {
  const int protection =
      PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  const u64 begin = page_start(base + segment.p_vaddr);
  const u64 end_of_content = base + segment.p_vaddr + segment.p_filesz;
  void* const place = reinterpret_cast<void*>(begin);
  // What lies past the file's content stays part of the reservation, which is zeros.
  if (mprotect(place, base + segment.p_vaddr + segment.p_memsz - begin, protection) != 0 ||
      mmap(place, end_of_content - begin, protection, MAP_PRIVATE | MAP_FIXED, file,
           static_cast<off_t>(page_start(segment.p_offset))) == MAP_FAILED) {
    return false;
  }
  if (segment.p_memsz > segment.p_filesz)
    std::memset(reinterpret_cast<void*>(end_of_content), 0, page_end(end_of_content) - end_of_content);
  return true;
}

// Maps a position-independent ELF file, whose program headers follow its header.
Mapped map_file(const char* folder, const char* name) {
  char path[2 * PATH_MAX];
  std::snprintf(path, sizeof path, "%s/%s", folder, name);
  const int file = open(path, O_RDONLY);
  if (file < 0) err(kOwnFailure, "cannot open %s, which must be unpacked with bin/tally", path);
  struct {
    Elf64_Ehdr header;
    Elf64_Phdr segments[32];
  } head{};
  const auto fail_damaged = [&] { errx(kOwnFailure, "%s is damaged; unpack the tarball again", path); };
  if (read(file, &head, sizeof head) != sizeof head || std::memcmp(head.header.e_ident, ELFMAG, SELFMAG) != 0 ||
      head.header.e_phoff != sizeof head.header || head.header.e_phnum > std::size(head.segments)) {
    fail_damaged();
  }
  const std::span segments(head.segments, head.header.e_phnum);
  const auto file_size = static_cast<u64>(lseek(file, 0, SEEK_END));
  u64 size = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_offset + segment.p_filesz > file_size) fail_damaged();
    size = std::max(size, segment.p_vaddr + segment.p_memsz);
  }
  void* const reservation = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reservation == MAP_FAILED) err(kOwnFailure, "cannot map %s", path);
  const auto base = reinterpret_cast<u64>(reservation);
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && !map_segment(file, base, segment)) err(kOwnFailure, "cannot map %s", path);
  }
  close(file);
  return {base, base + head.header.e_entry, base + head.header.e_phoff, head.header.e_phnum};
}

// Starts code as the kernel would. A program's entry point takes the loader's finalizer in rdx.
[[noreturn]] void jump(u64 entry, u64 finalizer) {
  asm volatile("mov %0, %%rsp; jmp *%1" : : "r"(initial_stack), "r"(entry), "d"(finalizer) : "memory");
  __builtin_unreachable();
}

// The loader jumps here once the libraries are ready; rdx is where a third argument goes. The thread pointer no longer
// belongs to the launcher's own C library, so nothing here may call that.
[[noreturn, gnu::force_align_arg_pointer]] void enter_program(u64, u64, u64 finalizer) {
  for (char** variable = environment; *variable != nullptr; variable++) {
    if (**variable == kHidden && (*variable)[1] == 'D' && (*variable)[2] == '_') **variable = 'L';
  }
  jump(program_entry, finalizer);
}

}  // namespace

int main(int, char** argv, char** variables) {
  char folder[PATH_MAX] = {};
  if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0) err(kOwnFailure, "cannot read /proc/self/exe");
  *std::strrchr(folder, '/') = '\0';
  const Mapped program = map_file(folder, "../lib/tally/system/tally");
  const Mapped loader = map_file(folder, "../lib/tally/system/ld-linux-x86-64.so.2");
  initial_stack = argv - 1;
  environment = variables;
  program_entry = program.entry;

  // LD_PRELOAD and the like are meant for the profiled program, and name libraries that need the system's C library.
  for (; *variables != nullptr; variables++) {
    if (std::strncmp(*variables, "LD_", 3) == 0) **variables = kHidden;
  }
  for (auto* row = reinterpret_cast<Elf64_auxv_t*>(variables + 1); row->a_type != AT_NULL; row++) {
    if (row->a_type == AT_PHDR) row->a_un.a_val = program.segments;
    if (row->a_type == AT_PHNUM) row->a_un.a_val = program.segment_count;
    if (row->a_type == AT_BASE) row->a_un.a_val = loader.base;
    if (row->a_type == AT_ENTRY) row->a_un.a_val = reinterpret_cast<u64>(enter_program);
  }
  jump(loader.entry, 0);
}
