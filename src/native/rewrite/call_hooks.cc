// The calls that the runtime must know of: system calls, and library functions, known by name, that look at return
// addresses or that stand in for system calls which happen in a C library that is not rewritten.
#include "native/rewrite/call_hooks.h"

#include <algorithm>

namespace tally::rewrite {
namespace {

using abi::CallHook;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool takes_code_address(std::string_view name) { return is_one_of(name, {"dladdr", "dladdr1"}); }

// A personality routine needs the copy's address, to go with the copy's exception table.
bool is_personality(const Job& job, const cfg::Function& function) {
  for (u32 block = function.first_block; block < function.end_block; block++) {
    const std::string_view name = job.program.callee_name(job.program.blocks[block]);
    if (is_one_of(name, {"_Unwind_GetLanguageSpecificData", "_Unwind_GetRegionStart"})) return true;
  }
  return false;
}

}  // namespace

CallHook hook_before_transfer(const Job& job, const cfg::Block& block) {
  const std::string_view name = job.has(abi::kHasForeignLibc) ? job.program.imported_target(block) : std::string_view();
  if (name.empty()) return CallHook::none;
  if (takes_code_address(name)) return CallHook::takes_code_address;
  if (is_one_of(name, {"sigaction", "__sigaction", "signal", "bsd_signal", "sysv_signal", "__sysv_signal", "ssignal",
                       "sigset", "sigignore", "siginterrupt"})) {
    return CallHook::sets_handler;
  }
  if (name == "mprotect") return CallHook::protects_memory;
  if (is_one_of(name, {"clone", "__clone"})) return CallHook::clones;
  if (is_one_of(name, {"exit", "_exit", "_Exit", "quick_exit", "abort", "__assert_fail", "raise", "kill", "execve",
                       "execv", "execvp", "execvpe", "execl", "execle", "execlp", "fexecve", "daemon"})) {
    return CallHook::ends_process;
  }
  const bool switches =
      is_one_of(name, {"swapcontext", "setcontext", "longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"});
  return switches && job.has(abi::kHasStacks) ? CallHook::switches_stack : CallHook::none;
}

CallHook hook_on_entry(const Job& job, const cfg::Function& function) {
  if (takes_code_address(function.name)) return CallHook::takes_code_address;
  return function.is_finalizer && job.has(abi::kHasForeignLibc) ? CallHook::ends_process : CallHook::none;
}

CallHook hook_after_call(const Job& job, const cfg::Block& block) {
  const std::string_view name = job.program.callee_name(block);
  if (is_one_of(name, {"backtrace", "__backtrace", "unw_backtrace"})) return CallHook::gives_backtrace;
  if (!is_one_of(name, {"_Unwind_GetIP", "_Unwind_GetIPInfo"})) return CallHook::none;
  return is_personality(job, job.program.functions[block.function]) ? CallHook::none : CallHook::gives_code_address;
}

bool ends_client_request(const cfg::Program& program, const x86::Instruction& instruction) {
  constexpr std::string_view kRotations = "\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33";
  constexpr std::string_view kExchange = "\x48\x87\xdb";
  const auto start = static_cast<u32>(instruction.address - kRotations.size());
  return instruction.length == kExchange.size() && to_text(program.bytes_of(instruction)) == kExchange &&
         program.image.is_code(start) && to_text(program.image.code_at(start)).starts_with(kRotations);
}

bool starts_lazy_binding(const cfg::Program& program, const x86::Instruction& instruction) {
  return instruction.stack == x86::StackEffect::push && instruction.has(x86::kRipRelative) &&
         program.image.dynamic.value(DT_PLTGOT) == program.image.base + instruction.target() - sizeof(u64);
}

std::optional<u64> syscall_number(const cfg::Program& program, const cfg::Block& block) {
  const std::span code = program.instructions_of(block);
  for (size_t i = code.size() - 1; i-- > 0;) {
    const x86::Operands operands = program.operands_of(code[i]);
    if (!operands.writes(x86::rax)) continue;
    if (!operands.at[0].is(x86::rax) || operands.at[0].size < 4) break;
    if (operands.operation == x86::Operands::exclusive_or && operands.at[1].is(x86::rax)) return 0;
    if (operands.operation == x86::Operands::mov && operands.at[1].kind == x86::Operand::immediate) {
      return operands.at[1].value;
    }
    break;
  }
  return std::nullopt;
}

}  // namespace tally::rewrite
