#include "native/record/programs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "base/support/text.h"
#include "binary/cfg/image.h"
#include "binary/elf/dynamic.h"
#include "native/abi/protocol.h"

namespace tally::record {
namespace {

// As /proc/self/exe would show it.
std::string path_of(int file) {
  std::string path(abi::kMaxPath - 1, '\0');
  path.resize(std::max<ssize_t>(readlink(fmt::format("/proc/self/fd/{}", file).c_str(), path.data(), path.size()), 0));
  return path;
}

bool gains_privileges(int file) {
  struct stat status{};
  const bool sets_id =
      fstat(file, &status) == 0 && ((status.st_mode & S_ISUID) != 0 || (~status.st_mode & (S_ISGID | S_IXGRP)) == 0);
  return sets_id || fgetxattr(file, "security.capability", nullptr, 0) > 0;
}

}  // namespace

cache::Rewritten Programs::rewrite(int file, const std::string& path, const std::string& interpreter) {
  const bool is_excluded =
      std::ranges::any_of(options_.excluded, [&](const std::string& glob) { return path_matches(glob, path); });
  return is_excluded ? cache::Rewritten{"", "it was left out by --exclude"} : files_.get(file, path, interpreter);
}

void Programs::note_native(const std::string& path, const std::string& reason) {
  collector_.add_left_out(path, reason);
  collector_.add_gap(GapKind::uncounted_process, fmt::format("{}, and whatever it started, since {}", path, reason), 1);
}

std::string Programs::prepare(int file, Prepared& program) {
  if (gains_privileges(file)) return "it is setuid, setgid or has capabilities";
  std::string loader;
  try {
    const MappedFile bytes(file, "it");
    const elf::File elf(bytes.bytes(), "it");
    if (rewrite::find_descriptor(bytes.bytes()) != nullptr) return "it was rewritten by tally already";
    if (elf.is_64_bit() && elf.header().e_machine == EM_X86_64) loader = elf::interpreter_of(elf);
  } catch (const Error& error) {
    return error.what();
  }

  std::string rewritten_loader;
  if (!loader.empty()) {
    const Descriptor loader_file(loader.starts_with('/') ? open(loader.c_str(), O_RDONLY | O_CLOEXEC) : -1);
    if (!loader_file) return fmt::format("its loader {} cannot be read", loader);
    program.interpreter = path_of(loader_file.get());
    const cache::Rewritten result = rewrite(loader_file.get(), program.interpreter, "");
    if (result.path.empty()) return fmt::format("its loader {} is not counted: {}", loader, result.refusal);
    rewritten_loader = result.path;
  }
  const cache::Rewritten result = rewrite(file, program.original, rewritten_loader);
  program.rewritten = result.path;
  if (!result.path.empty() || loader.empty()) return result.refusal;
  collector_.add_left_out(program.original, result.refusal);
  program.rewritten = files_.with_interpreter(file, program.original, rewritten_loader);
  collector_.add_alias(program.rewritten, program.original);
  return {};
}

Prepared Programs::prepare_program(int file) {
  Prepared program{.original = path_of(file)};
  if (const std::string reason = prepare(file, program); !reason.empty()) note_native(program.original, reason);
  return program;
}

Prepared Programs::prepare_library(int file) {
  Prepared library{.original = path_of(file)};
  // The loader opens libraries for other CPUs as it searches, and passes over them. A stand-alone copy counts by
  // itself.
  const MappedFile bytes(file, library.original);
  const bool is_native = bytes.bytes().size() >= sizeof(Elf64_Ehdr) && bytes.bytes()[EI_CLASS] == ELFCLASS64 &&
                         ByteReader(bytes.bytes(), "it").read<Elf64_Ehdr>().e_machine == EM_X86_64;
  if (!is_native || rewrite::find_descriptor(bytes.bytes()) != nullptr) return library;
  const cache::Rewritten result = rewrite(file, library.original, "");
  library.rewritten = result.path;
  if (result.path.empty() && result.refusal != cfg::kHoldsNoCode)
    collector_.add_left_out(library.original, result.refusal);
  return library;
}

}  // namespace tally::record
