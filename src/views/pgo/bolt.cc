#include "views/pgo/bolt.h"

#include "base/support/error.h"
#include "base/support/process.h"
#include "views/pgo/exported_modules.h"

namespace tally::pgo {

// Debian puts the version in the name, and later versions take more programs.
std::optional<std::string> newest_bolt() {
  constexpr int kNewest = 40;
  constexpr int kOldest = 19;
  for (int version = kNewest; version >= kOldest; --version) {
    if (auto path = find_program(fmt::format("llvm-bolt-{}", version))) return path;
  }
  return find_program("llvm-bolt");
}

void check_code_for_bolt(const elf::File& file, const std::string& path) {
  if (!file.is_64_bit() || file.header().e_machine != EM_X86_64) {
    fail("{} is not x86-64 code, and tally feeds BOLT no other; use `tally export --format llvm` or gcc", path);
  }
  if (file.find_section(".note.bolt_info") != nullptr) {
    fail("{} has been through BOLT already, which refuses its own output; use the file that the linker wrote", path);
  }
}

void check_symbols_for_bolt(const elf::File& file, const std::string& path) {
  if (!is_stripped(file)) return;
  fail("{} is stripped, and BOLT needs its symbol table; link it with -Wl,--emit-relocs, and strip only BOLT's output",
       path);
}

bool has_relocations(const elf::File& file) { return file.find_section(".rela.text") != nullptr; }

std::vector<std::string> bolt_options(const elf::File& file) {
  std::vector<std::string> options{"-reorder-blocks=ext-tsp", "-split-functions", "-split-all-cold", "-split-eh",
                                   "-update-debug-sections"};
  if (has_relocations(file)) options.emplace_back("-reorder-functions=cdsort");
  return options;
}

}  // namespace tally::pgo
