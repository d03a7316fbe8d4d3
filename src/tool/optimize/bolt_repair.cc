// BOLT needs a program header for its new code. By default it moves the table of headers to make room, and GNU strip
// then destroys the program. With -use-gnu-stack it overwrites the PT_GNU_STACK header instead, and without that header
// glibc makes stacks executable. tally uses the option, and puts the header back.
#include "tool/optimize/bolt_repair.h"

#include <algorithm>
#include <array>

#include "base/support/error.h"

namespace tally::optimize {
namespace {

// A file with this section or symbol describes its own machine code, in tables that BOLT does not update.
struct CodeTable {
  std::string_view name;
  std::string_view owner;
};

constexpr std::array kCodeTables{
    CodeTable{"runtime.pclntab", "Go's runtime"},
    CodeTable{"caml_frametable", "OCaml's garbage collector"},
    CodeTable{"stg_upd_frame_info", "Haskell's runtime"},
    CodeTable{".llvm_stackmaps", "a garbage collector"},
    CodeTable{"__rseq_cs", "the kernel's restartable sequences"},
};

u64 described_size(const elf::File& file) {
  u64 end = file.header().e_shoff + file.sections().size() * sizeof(Elf64_Shdr);
  for (const Elf64_Phdr& segment : file.segments()) end = std::max(end, segment.p_offset + segment.p_filesz);
  for (const auto& [name, section] : file.sections()) {
    if (section.sh_type != SHT_NOBITS) end = std::max(end, section.sh_offset + section.sh_size);
  }
  return end;
}

// A static program that GCC has linked has no PT_GNU_EH_FRAME. Its start-up code registers .eh_frame with the unwinder
// instead, and that table describes the code as it was. The unwinder skips a table that starts with zeros, and then
// looks for the program header.
Elf64_Phdr switch_to_new_unwind_table(ElfEditor& editor, const Elf64_Shdr& index) {
  if (const Elf64_Shdr* old = editor.find_section(".bolt.org.eh_frame")) std::ranges::fill(editor.content(*old), 0);
  return {PT_GNU_EH_FRAME, PF_R, index.sh_offset, index.sh_addr, index.sh_addr, index.sh_size, index.sh_size, 1};
}

}  // namespace

void check_copy_can_work(const elf::File& file, const std::string& path) {
  const std::vector<elf::Symbol> symbols = file.symbols(SHT_SYMTAB);
  for (const auto& [name, owner] : kCodeTables) {
    if (file.find_section(name) != nullptr || std::ranges::find(symbols, name, &elf::Symbol::name) != symbols.end()) {
      fail("{} has tables of code addresses for {}, which BOLT would make wrong; use its compiler's own optimisations",
           path, owner);
    }
  }
  const Bytes appended = file.bytes().subspan(std::min<u64>(described_size(file), file.bytes().size()));
  if (std::ranges::any_of(appended, [](u8 byte) { return byte != 0; })) {
    fail("{} has {} bytes appended to it, which BOLT would drop; optimise it before they are appended", path,
         appended.size());
  }
}

void repair_bolt_output(const elf::File& original, const elf::File& output, ElfEditor& editor) {
  // These would lead a debugger to the symbols and lines of the original.
  for (const std::string_view name : {".gnu_debuglink", ".gnu_debugdata"}) {
    if (Elf64_Shdr* section = editor.find_section(name)) editor.rename(*section, fmt::format(".bolt.org{}", name));
  }

  std::vector<Elf64_Phdr> missing;
  const Elf64_Phdr* stack = original.find_segment(PT_GNU_STACK);
  if (stack != nullptr && output.find_segment(PT_GNU_STACK) == nullptr) missing.push_back(*stack);
  const Elf64_Shdr* unwind_index = editor.find_section(".eh_frame_hdr");
  if (unwind_index != nullptr && output.find_segment(PT_GNU_EH_FRAME) == nullptr) {
    missing.push_back(switch_to_new_unwind_table(editor, *unwind_index));
  }
  if (!missing.empty()) editor.add_segments(missing);
}

}  // namespace tally::optimize
