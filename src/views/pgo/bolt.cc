#include "views/pgo/bolt.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/VersionTuple.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/support/error.h"
#include "base/support/process.h"
#include "base/support/text.h"
#include "views/pgo/exported_modules.h"

namespace tally::pgo {

namespace {

llvm::VersionTuple version_of(const std::string& bolt) {
  const std::string text = run_program({bolt, "--version"}).output;
  const llvm::StringRef number = llvm::StringRef(text).split("LLVM version ").second.take_while([](char c) {
    return llvm::isDigit(c) || c == '.';
  });
  llvm::VersionTuple version;
  return version.tryParse(number) ? llvm::VersionTuple() : version;
}

}  // namespace

// Debian puts the version in the name and others do not, so each one is asked.
std::optional<std::string> newest_bolt() {
  const char* path = std::getenv("PATH");
  std::optional<std::string> newest;
  llvm::VersionTuple newest_version;
  std::set<std::string> seen;
  for (const llvm::StringRef folder : llvm::split(path != nullptr ? path : "/bin:/usr/bin", ':')) {
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator(folder.str(), unreadable)) {
      const std::string name = entry.path().filename();
      const bool is_bolt = name == "llvm-bolt" || glob_matches("llvm-bolt-[0-9]*", name);
      if (!is_bolt || access(entry.path().c_str(), X_OK) != 0 || !seen.insert(real_path(entry.path())).second) continue;
      const llvm::VersionTuple version = version_of(entry.path());
      if (newest && version <= newest_version) continue;
      newest = entry.path();
      newest_version = version;
    }
  }
  return newest;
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
