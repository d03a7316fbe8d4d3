// A rewritten program names no interpreter to the kernel, since a path into the cache means nothing to another user or
// in another root. The runtime gets the first turn instead, and maps the rewritten loader from a descriptor.
#include "native/runtime/loading.h"

#include <elf.h>
#include <linux/fcntl.h>
#include <linux/mman.h>

#include "native/runtime/connection.h"
#include "native/runtime/exec.h"
#include "native/runtime/initial_stack.h"
#include "native/runtime/modules.h"
#include "native/runtime/retire.h"
#include "native/runtime/stepping.h"

namespace tally::runtime {
namespace {

[[noreturn]] void fail_to_load() { die("cannot map the program's loader"); }

}  // namespace

bool map_segment(i64 file, u64 base, const Elf64_Phdr& segment) {
  const u64 protection = ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) |
                         ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  const u64 begin = base + align_down(segment.p_vaddr, kPage);
  const u64 content_end = base + segment.p_vaddr + segment.p_filesz;
  const u64 zeros = align_up(content_end, kPage);
  const u64 end = align_up(base + segment.p_vaddr + segment.p_memsz, kPage);
  if (zeros > begin && sys(__NR_mmap, begin, zeros - begin, protection, MAP_PRIVATE | MAP_FIXED, file,
                           align_down(segment.p_offset, kPage)) < 0) {
    return false;
  }
  if (segment.p_memsz == segment.p_filesz) return true;
  if ((protection & PROT_WRITE) != 0) memset(at<void>(content_end), 0, zeros - content_end);
  return end <= zeros || map_anonymous(zeros, end - zeros);
}

const abi::Descriptor& map_loader(i64 file) {
  Elf64_Ehdr header{};
  sys(__NR_pread64, file, &header, sizeof header, 0);
  struct {
    abi::Descriptor descriptor;
    alignas(abi::kProgramHeadersOffset) Elf64_Phdr segments[32];
  } start{};
  sys(__NR_pread64, file, &start, sizeof start, header.e_phoff - abi::kProgramHeadersOffset);
  const abi::Descriptor& descriptor = start.descriptor;
  if (descriptor.magic != abi::kDescriptorMagic || header.e_phnum > 32) fail_to_load();
  // The gaps between the segments stay reserved: an old loader takes all that lies within its bounds for its own.
  const i64 begin = sys(__NR_mmap, descriptor.link_base, descriptor.image_size, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (begin < 0) fail_to_load();
  for (u32 i = 0; i < header.e_phnum; i++) {
    const Elf64_Phdr& segment = start.segments[i];
    if (segment.p_type == PT_LOAD && !map_segment(file, begin - descriptor.link_base, segment)) fail_to_load();
  }
  return *at<abi::Descriptor>(begin + descriptor.address);
}

void after_opening_library(Thread& thread, Registers& registers, const char* name) {
  auto& library = thread.library;
  const auto file = static_cast<i64>(registers.rax);
  char start[5] = {};
  library.file = -1;
  sys(__NR_pread64, file, start, sizeof start - 1, 0);
  if (after_prefix(start, ELFMAG) == nullptr) return;

  Files files;
  files.of[0].reset(file);
  files.is_borrowed = true;
  abi::Answer answer;
  abi::Request request{.kind = abi::Request::library, .can_start_again = !process().has_begun};
  Outcome outcome = ask(thread, request, name, files, &answer, sizeof answer);
  if (outcome == Outcome::answered && answer.verdict == abi::Answer::start_again) {
    start_again(thread, registers, answer.wishes);
    files.of[0].reset(file);
    files.is_borrowed = true;
    request.can_start_again = false;
    outcome = ask(thread, request, name, files, &answer, sizeof answer);
  }
  if (outcome == Outcome::interrupted) return retry_after_signal(thread, registers);
  if (outcome != Outcome::answered && !process().has_begun) {
    // This may be the C library, whose system calls the runtime cannot do without.
    const Lock lock;
    detach(abi::Note::no_recorder);
  }
  FileStatus status{};
  if (outcome != Outcome::answered || answer.verdict != abi::Answer::rewritten ||
      !status_of(files.of[0].number(), status))
    return;
  const u64 flags = sys(__NR_fcntl, file, F_GETFD) > 0 ? O_CLOEXEC : 0;
  if (sys(__NR_dup3, files.of[0].number(), file, flags) < 0 && sys(__NR_dup2, files.of[0].number(), file) < 0) return;
  library.file = file;
  library.rewritten_inode = status.inode;
  library.original.device = answer.originals[0].device;
  library.original.inode = answer.originals[0].inode;
  TextBuilder(library.original.path).add(answer.originals[0].path);
}

// The loader knows a library by its inode, and two files with the same content share one rewritten file.
void after_library_status(Thread& thread, FileStatus& status) {
  if (status.inode != thread.library.rewritten_inode) return;
  status.device = thread.library.original.device;
  status.inode = thread.library.original.inode;
}

// The segment with the descriptor is the last that the loader maps.
void after_mapping_library(Thread& thread, const Registers& registers) {
  const bool may_be_last = registers.rdx == PROT_READ && (registers.r10 & MAP_FIXED) != 0;
  const abi::Descriptor* descriptor =
      may_be_last && is_readable(registers.rax, sizeof(abi::Descriptor)) ? descriptor_at(registers.rax) : nullptr;
  if (descriptor == nullptr || descriptor->file_offset != registers.r9) return;
  const Lock lock;
  register_module(*descriptor, &thread.library.original);
  thread.library.file = -1;
}

void begin_program(Thread& thread) {
  thread.header().is_loading = false;
  show_own_headers();
}

void show_own_headers() {
  Process& self = process();
  const abi::Descriptor* program = self.program;
  if (program == nullptr || self.shows_own_headers || program->has(abi::kKeepsHeaders)) return;
  self.shows_own_headers = true;
  if (program->original_headers.end == 0) return;
  const InitialStack stack(self.initial_stack);
  stack.set_auxiliary(AT_PHDR, base_of(*program) + program->original_headers.begin);
  stack.set_auxiliary(AT_PHNUM, (program->original_headers.end - program->original_headers.begin) / sizeof(Elf64_Phdr));
}

}  // namespace tally::runtime
