#include "binary/cfg/bounds.h"

#include <algorithm>
#include <bit>

#include "base/support/error.h"

namespace tally::cfg {
namespace {

// `unexec`, which GCL and old versions of Emacs use, saves a running program with its heap as a second .data section.
// The saved heap goes on growing from the program's end, which is where the copy would lie.
bool has_saved_heap(const elf::File& file) {
  return file.header().e_type == ET_EXEC && std::ranges::count(file.sections(), ".data", &elf::Section::name) > 1;
}

}  // namespace

Bounds::Bounds(const elf::File& file) : is_relocatable(file.header().e_type == ET_DYN) {
  // Every instruction of the copy must reach all that its original does, with a 32-bit displacement.
  constexpr u64 kReach = u64{2} << 30;
  constexpr u64 kLowestAddress = 0x10000;  // vm.mmap_min_addr
  u64 end = 0;
  u64 code_size = 0;
  for (const Elf64_Phdr& segment : file.segments()) {
    if (segment.p_type != PT_LOAD) continue;
    base = std::min(base, align_down(segment.p_vaddr, kPageSize));
    end = std::max(end, segment.p_vaddr + segment.p_memsz);
    if (std::has_single_bit(segment.p_align)) alignment = std::clamp(segment.p_align, alignment, kReach / 4);
    if ((segment.p_flags & PF_X) != 0) code_size += segment.p_filesz;
  }
  if (end <= base) fail("it has nothing to load");
  if (has_saved_heap(file)) fail("it was saved together with its heap, which leaves no room for tally's code");
  const u64 room_for_copy = align_up(std::min(32 * code_size + (u64{4} << 20), kReach / 4), alignment);
  if (base < kReach / 2 && end - (is_relocatable ? base : 0) + room_for_copy > kReach) {
    room_below = static_cast<u32>(is_relocatable ? room_for_copy : base - std::min(base, kLowestAddress));
    base -= room_below;
  }
  size = end - base;
}

}  // namespace tally::cfg
