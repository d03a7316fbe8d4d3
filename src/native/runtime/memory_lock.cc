#include "native/runtime/memory_lock.h"

#include <linux/errno.h>
#include <linux/mman.h>

#include "native/runtime/mappings.h"
#include "native/runtime/modules.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

bool is_programs_own(const Mapping& mapping) {
  const Module* module = known_module_at(mapping.begin);
  const abi::Descriptor* file = module != nullptr ? module->rewritten : nullptr;
  if (file != nullptr && module->holds(mapping.begin, file->added.begin, file->added.end)) return false;
  // The kernel's own pages cannot be locked.
  return !is_runtime_memory(mapping.begin) && after_prefix(mapping.path, "[v") == nullptr;
}

}  // namespace

void lock_programs_memory(Registers& registers) {
  const auto flags = static_cast<u32>(registers.rdi);
  if ((flags & MCL_CURRENT) == 0 || (flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) != 0) return;
  const Lock lock;
  Mappings mappings;
  if (!mappings.is_open()) return;
  // Pages that cannot be brought in make mlock fail, though mlockall passes over them. So they are locked first.
  i64 result = sys(__NR_munlockall);
  for (Mapping mapping; result == 0 && mappings.next(mapping);) {
    if (!is_programs_own(mapping)) continue;
    result = sys(__NR_mlock2, mapping.begin, mapping.end - mapping.begin, MLOCK_ONFAULT);
    if (result == 0 && (flags & MCL_ONFAULT) == 0) sys(__NR_mlock, mapping.begin, mapping.end - mapping.begin);
  }
  if (result == 0 && (flags & MCL_FUTURE) != 0) result = sys(__NR_mlockall, flags & ~MCL_CURRENT);
  if (result != 0) sys(__NR_munlockall);
  // For any other error, such as a sandbox's, the call is left to the kernel.
  if (result == 0 || result == -ENOMEM) finish_syscall(registers, result);
}

}  // namespace tally::runtime
