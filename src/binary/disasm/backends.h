#pragma once

#include "binary/disasm/disassembler.h"

namespace tally::disasm {

std::unique_ptr<Disassembler> make_x86_disassembler(Syntax syntax);

// The one entry point of the plugin that is built from disasm_llvm/.
extern "C" [[gnu::visibility("default")]] Disassembler* tally_new_llvm_disassembler(const elf::File& file);

// The category of an instruction whose flow is known.
inline Category categorize(Flow flow, bool is_vector, bool stores, bool loads) {
  if (flow == Flow::call) return Category::call;
  if (flow == Flow::ret) return Category::ret;
  if (flow == Flow::jump) return Category::branch;
  if (is_vector) return Category::vector;
  if (stores) return Category::store;
  return loads ? Category::load : Category::other;
}

}  // namespace tally::disasm
