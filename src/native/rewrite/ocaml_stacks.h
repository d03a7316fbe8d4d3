// OCaml 5 keeps its stacks in the heap, and makes one grow when only 256 bytes are left. The runtime can need more
// below rsp, and would overwrite the stack's header. So in the copy each check asks for more room, and each new fiber
// gets that much more. Without the second, a fiber would grow in its first function, which crashes OCaml up to 5.3 if
// it was built with frame pointers.
#pragma once

#include <optional>

#include "binary/cfg/program.h"

namespace tally::rewrite {

constexpr i32 kRoomOnOcamlStack = 512;
// OCaml's own size is 512 bytes.
constexpr u32 kWordsOfOcamlFiber = (512 + kRoomOnOcamlStack) / sizeof(u64);

// Whether this is the `lea` of `lea r10, [rsp - SIZE]; cmp r10, [r14 + CURRENT_STACK]; jb grow`.
bool starts_ocaml_stack_check(const cfg::Program& program, const x86::Instruction& instruction);
// If the function makes fibers: the address of the variable from which it takes their size in words.
std::optional<u32> ocaml_fiber_size_read_by(const cfg::Image& image, const cfg::Function& function);

}  // namespace tally::rewrite
