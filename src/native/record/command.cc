#include "native/record/command.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/support/error.h"
#include "base/support/process.h"
#include "binary/elf/dynamic.h"
#include "native/abi/protocol.h"

namespace tally::record {
namespace {

[[noreturn]] void fail_to_run(const std::string& name, const std::string& cause, int status = kCannotRun) {
  throw Error(fmt::format("cannot run {}: {}", name, cause), status);
}

void check_runnable(const std::string& path, const std::string& name) {
  const std::string prefix = path == name ? "" : fmt::format("its interpreter {}: ", path);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) != 0) {
    fail_to_run(name, prefix + std::strerror(errno), errno == ENOENT ? kNotFound : kCannotRun);
  }
  if (!S_ISREG(status.st_mode)) fail_to_run(name, prefix + "it is not a file");
}

void check_program(Command& command) {
  std::string loader;
  try {
    const MappedFile bytes(command.program.get(), "it");
    if (!elf::has_elf_magic(bytes.bytes())) fail("it is neither an ELF file nor a script that starts with #!");
    const elf::File file(bytes.bytes(), "it");
    const Elf64_Ehdr& header = file.header();
    if (header.e_machine != EM_X86_64 && header.e_machine != EM_386) {
      fail("it is for another CPU (ELF machine {}); run it under QEMU, with --guest", header.e_machine);
    }
    if ((header.e_type != ET_EXEC && header.e_type != ET_DYN) || header.e_entry == 0) fail("it is not a program");
    loader = elf::interpreter_of(file);
  } catch (const Error& error) {
    fail_to_run(command.name, error.what());
  }
  if (loader.empty()) return;
  check_runnable(loader, command.name);
  command.loader = Descriptor(open(loader.c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace

Command find_command(const std::vector<std::string>& words) {
  const std::optional<std::string> found = find_program(words[0]);
  if (!found) fail_to_run(words[0], "command not found", kNotFound);
  Command command{*found, words, *found, {}, {}, words};
  std::string& path = command.program_name;
  for (u32 scripts = 0;; scripts++) {
    check_runnable(path, command.name);
    command.program = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!command.program) return command;
    abi::Shebang line{};
    if (pread(command.program.get(), line.line, abi::Shebang::kSize, 0) < 0) fail_to_run(path, std::strerror(errno));
    if (!line.parse()) break;
    if (scripts == abi::Shebang::kMaxNesting) fail_to_run(command.name, "its interpreters are scripts, too many deep");
    command.arguments[0] = path;
    if (line.argument != nullptr) command.arguments.insert(command.arguments.begin(), line.argument);
    path = *command.arguments.insert(command.arguments.begin(), line.interpreter);
  }
  check_program(command);
  return command;
}

}  // namespace tally::record
