// Linux loads a program that names an interpreter below the heap, and one that names none among the mappings, above the
// libraries. A rewritten program names none. Code that compares addresses, as zstd does, would then take other
// branches.
#include "native/runtime/program_place.h"

#include <elf.h>
#include <linux/prctl.h>

#include "native/runtime/loading.h"
#include "native/runtime/modules.h"

namespace tally::runtime {
namespace {

// These lie below the heap and below TALLY_PROCESS, and the sanitizers accept them.
constexpr u64 kLowestPlace = 0x550000000000;
constexpr u64 kPlaces = u64{1} << 38;
// A larger program stays, since a limit on memory might not allow for its .bss twice.
constexpr u64 kLargestSize = u64{1} << 30;

struct Segments {
  const Elf64_Phdr* first;
  u64 count;

  const Elf64_Phdr* begin() const { return first; }
  const Elf64_Phdr* end() const { return first + count; }
};

Segments segments_at(u64 address) {
  const abi::Range table = own_descriptor().loader_headers;
  return {at<Elf64_Phdr>(address), (table.end - table.begin) / sizeof(Elf64_Phdr)};
}

bool names_interpreter(const abi::Descriptor& program) {
  for (const Elf64_Phdr& segment : segments_at(base_of(program) + program.loader_headers.begin)) {
    if (segment.p_type == PT_INTERP) return true;
  }
  return false;
}

// Other mappings may lie between its segments.
void unmap_program(u64 bias) {
  u64 begin = 0;
  u64 end = 0;
  for (const Elf64_Phdr& segment : segments_at(word(&own_descriptor()) + abi::kProgramHeadersOffset)) {
    if (segment.p_type != PT_LOAD) continue;
    if (const u64 start = align_down(segment.p_vaddr, kPage); start > end) {
      if (end != 0) sys(__NR_munmap, bias + begin, end - begin);
      begin = start;
    }
    end = align_up(segment.p_vaddr + segment.p_memsz, kPage);
  }
  sys(__NR_munmap, bias + begin, end - begin);
}

u64 end_of_text(const char* text) { return word(text) + length_of(text) + 1; }

}  // namespace

i64 map_program_in_usual_place(i64 file, const InitialStack& stack) {
  const abi::Descriptor& program = own_descriptor();
  if (process().first_bias != 0 || base_of(program) == program.link_base || !names_interpreter(program)) return 0;
  const Segments segments = segments_at(word(&program) + abi::kProgramHeadersOffset);
  u64 end = 0;
  u64 alignment = kPage;
  u64 old_bias = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    end = greatest<u64>(end, align_up(segment.p_vaddr + segment.p_memsz, kPage));
    alignment = greatest<u64>(alignment, segment.p_align);
    if (segment.p_offset == program.file_offset) old_bias = word(&program) - segment.p_vaddr;
  }
  if (end > kLargestSize || old_bias == 0) return 0;

  // The stack's page is as random as the kernel makes addresses, and is fixed where randomisation is off.
  const u64 seed = align_up(stack.auxiliary(AT_EXECFN), kPage);
  const u64 bias = kLowestPlace + align_down((seed / kPage * kMixIncrement >> 24) % kPlaces, alignment);
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD || map_segment(file, bias, segment)) continue;
    unmap_program(bias);
    return 0;
  }
  process().first_bias = old_bias;
  return static_cast<i64>(bias - old_bias);
}

void leave_first_place(const InitialStack& stack) {
  if (process().first_bias == 0) return;
  unmap_program(process().first_bias);

  const u64 base = base_of(own_descriptor());
  const u64 end = base + own_descriptor().image_size;
  const u64 heap = sys(__NR_brk, 0);
  if (stack.argument_count() == 0) return;
  const u64 arguments_end = end_of_text(stack.arguments()[stack.argument_count() - 1]);
  u64 environment_end = arguments_end;
  const char* const* entry = stack.environment();
  for (; *entry != nullptr; entry++) environment_end = end_of_text(*entry);
  auto* auxiliary = at<__u64>(word(entry + 1));
  u32 words = 2;
  while (auxiliary[words - 2] != AT_NULL) words += 2;
  const prctl_mm_map layout{.start_code = base,
                            .end_code = end,
                            .start_data = end,
                            .end_data = end,
                            .start_brk = heap,
                            .brk = heap,
                            .start_stack = word(process().initial_stack),
                            .arg_start = word(stack.arguments()[0]),
                            .arg_end = arguments_end,
                            .env_start = arguments_end,
                            .env_end = environment_end,
                            .auxv = auxiliary,
                            .auxv_size = static_cast<u32>(words * sizeof(u64)),
                            .exe_fd = ~0U};
  sys(__NR_prctl, PR_SET_MM, PR_SET_MM_MAP, &layout, sizeof layout);
}

}  // namespace tally::runtime
