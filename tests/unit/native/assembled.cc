#include "assembled.h"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "base/support/error.h"

namespace tally {
namespace {

constexpr const char* kMacros = R"(
  .macro function name; .type \name, @function; \name: ; .endm
  .macro end name; .size \name, . - \name; .endm
  .text
)";

std::string build(const std::string& folder, const std::string& source, const std::string& linker_flags) {
  std::ofstream(folder + "/code.s") << kMacros << source << '\n';
  const std::string command =
      fmt::format("cd '{}' && as code.s -o code.o && ld --entry=0x401000 {} code.o -o program", folder, linker_flags);
  if (std::system(command.c_str()) != 0) fail("cannot assemble:\n{}", source);
  return folder + "/program";
}

}  // namespace

Assembled::Assembled(const std::string& source, const std::string& linker_flags)
    : bytes_(build(folder_.path(), source, linker_flags)), file_(bytes_.bytes(), "the program") {}

u64 Assembled::address_of(std::string_view label) const {
  for (const elf::Symbol& symbol : file_.symbols(SHT_SYMTAB)) {
    if (symbol.name == label) return symbol.address;
  }
  fail("there is no label {}", label);
}

Analysed::Analysed(const std::string& source) : Assembled(source), program(file()) { cfg::analyse(program); }

std::string random_assembly(Dice& dice) {
  // They differ in their length, and in the flags that they read and write.
  constexpr std::array kPlain{"adc $7, %rbx", "add $1000, %rbx", "inc %rbx", "lea 3(%rbx), %rbx", "cmp %rbx, %rsi"};
  const u32 functions = 1 + dice.below(6);
  const u32 blocks = 1 + dice.below(10);
  std::string code;
  std::string tables = ".section .rodata\n";
  for (u32 f = 0; f < functions; f++) {
    const auto label_in = [&](u32 function) { return fmt::format(".L{}_{}", function, dice.below(blocks)); };
    const auto any_function = [&] { return fmt::format("f{}", dice.below(functions)); };
    const auto any_target = [&] {
      return dice.one_in(6) ? any_function() : label_in(dice.one_in(12) ? dice.below(functions) : f);
    };
    code += fmt::format("function f{}\n", f);
    for (u32 b = 0; b < blocks; b++) {
      code += fmt::format(".L{}_{}:\n", f, b);
      for (u32 n = dice.below(4); n > 0; n--) code += fmt::format("{}\n", kPlain[dice.below(kPlain.size())]);
      switch (dice.below(14)) {
        case 0:
        case 1: code += "jz " + any_target(); break;
        case 2:
        case 3: code += "cmp $5, %rbx; jb " + any_target(); break;
        case 4: code += "jmp " + any_target(); break;
        case 5:
        case 6: code += "call " + any_function(); break;
        case 7: code += "mov $" + any_function() + ", %ecx; call *%rcx"; break;
        case 8: code += "mov $" + any_target() + ", %ecx; jmp *%rcx"; break;
        case 9:
          code += fmt::format("and $3, %eax; jmp *.Ltable{}_{}(,%rax,8)", f, b);
          tables += fmt::format(".Ltable{}_{}:\n", f, b);
          for (int entry = 0; entry < 4; entry++) tables += ".quad " + any_target() + "\n";
          break;
        case 10: code += dice.one_in(2) ? "syscall" : "ud2"; break;
        case 11: code += "ret"; break;
        default: code += "inc %rsi";
      }
      code += '\n';
    }
    // Some functions run on into the next.
    code += fmt::format("{}\nend f{}\n", f + 1 < functions && dice.one_in(5) ? "inc %rsi" : "ret", f);
  }
  return code + tables;
}

}  // namespace tally
