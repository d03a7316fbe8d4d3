#include "binary/disasm/disassembler.h"

#include <dlfcn.h>

#include <utility>

#include "base/support/error.h"
#include "base/support/file.h"
#include "binary/disasm/backends.h"

namespace tally::disasm {

namespace {

std::unique_ptr<Disassembler> make_llvm_disassembler(const elf::File& file) {
  const std::string path = installed_file("disassembler.so");
  void* plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);  // it stays loaded for the disassembler's code
  void* factory = plugin != nullptr ? dlsym(plugin, "tally_new_llvm_disassembler") : nullptr;
  if (factory == nullptr) fail("cannot load {}; install tally again", dlerror());
  return std::unique_ptr<Disassembler>(reinterpret_cast<decltype(&tally_new_llvm_disassembler)>(factory)(file));
}

// For x86-64, and then for Arm and RISC-V.
constexpr std::pair<std::string_view, std::string_view> kOpposites[] = {
    {"je", "jne"},    {"jl", "jge"},    {"jle", "jg"},   {"jb", "jae"},   {"jbe", "ja"},   {"js", "jns"},
    {"jo", "jno"},    {"jp", "jnp"},    {"beq", "bne"},  {"blt", "bge"},  {"ble", "bgt"},  {"blo", "bhs"},
    {"bls", "bhi"},   {"bmi", "bpl"},   {"bvs", "bvc"},  {"cbz", "cbnz"}, {"tbz", "tbnz"}, {"bltu", "bgeu"},
    {"beqz", "bnez"}, {"bltz", "bgez"}, {"blez", "bgtz"}};

}  // namespace

Condition condition_of(const Instruction& instruction) {
  std::string name = instruction.mnemonic;
  if (name.ends_with(".w")) name.resize(name.size() - 2);  // Thumb's wide encoding
  std::erase(name, '.');                                   // AArch64 writes `b.eq`
  for (const auto& [plain, opposite] : kOpposites) {
    if (name == opposite) return {std::string(plain), true};
  }
  return {name, false};
}

std::unique_ptr<Disassembler> make_disassembler(const elf::File& file, Syntax syntax) {
  switch (file.header().e_machine) {
    case EM_X86_64: return make_x86_disassembler(syntax);
    case EM_ARM:
    case EM_AARCH64:
    case EM_RISCV: return make_llvm_disassembler(file);
    default: fail("{} is for a CPU that tally cannot disassemble; it knows x86-64, Arm and RISC-V", file.name());
  }
}

}  // namespace tally::disasm
