#include "native/rewrite/ocaml_stacks.h"

#include <algorithm>

namespace tally::rewrite {

bool starts_ocaml_stack_check(const cfg::Program& program, const x86::Instruction& instruction) {
  if (!instruction.has(x86::kLoadsAddress) || !instruction.has(x86::kRspSlot) || instruction.value >= 0) return false;
  const std::string_view code = to_text(program.image.code_at(instruction.address));
  return code.starts_with("\x4c\x8d\x94\x24") && code.substr(instruction.length).starts_with("\x4d\x3b\x56");
}

std::optional<u32> ocaml_fiber_size_read_by(const cfg::Image& image, const cfg::Function& function) {
  if (function.name != "caml_alloc_stack") return std::nullopt;
  const auto size = std::ranges::find(image.symbols(), "caml_fiber_wsz", &elf::Symbol::name);
  if (size == image.symbols().end() || size->section == SHN_UNDEF) return std::nullopt;
  return static_cast<u32>(size->address - image.base);
}

}  // namespace tally::rewrite
