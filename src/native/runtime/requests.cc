// What generated code asks of the runtime, and the system calls that it must see.
#include <asm/prctl.h>
#include <linux/fcntl.h>
#include <linux/mman.h>

#include "native/runtime/modules.h"
#include "native/runtime/recorder.h"
#include "native/runtime/signals.h"
#include "native/runtime/sites.h"
#include "native/runtime/stacks.h"
#include "native/runtime/threads.h"

namespace tally::runtime {

struct SyscallTable {
  bool is_hooked[TALLY_SYSCALL_TABLE_SIZE];
};

constexpr SyscallTable hooked_syscalls() {
  SyscallTable table{};
  for (u64 number = 0; number < TALLY_SYSCALL_TABLE_SIZE; number++) {
    table.is_hooked[number] = abi::is_hooked_syscall(number) || abi::is_loader_syscall(number);
  }
  return table;
}

extern "C" const SyscallTable tally_hooked_syscalls = hooked_syscalls();

namespace {

// Each of these returns whether it has done the system call itself.

bool run_as_given(Registers& r) {
  r.rax = sys(static_cast<u32>(r.rax), r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9);
  return true;
}

bool is_loader() { return process().is_recorded && own_descriptor().has(abi::kIsLoader); }

// `path` is the register that holds it.
bool redirect_own_program(Registers& registers, i64 folder, u64& path) {
  if (!names_own_program(folder, at<char>(path))) return false;
  const u64 given = path;
  path = word(process().program);
  run_as_given(registers);
  path = given;
  return true;
}

bool open_file(Thread& thread, Registers& registers, i64 folder, u64& path, u64 flags) {
  const bool is_library = is_loader() && (thread.is_loading || !own_descriptor().has(abi::kLoaderIsLibc)) &&
                          (flags & ~u64{O_LARGEFILE}) == (O_RDONLY | O_CLOEXEC);
  const bool is_done = (flags & O_NOFOLLOW) == 0 && redirect_own_program(registers, folder, path);
  if (!is_library) return is_done;
  if (!is_done) run_as_given(registers);
  thread.library.file = -1;
  if (static_cast<i64>(registers.rax) >= 0) substitute_library(thread, static_cast<i64>(registers.rax));
  return true;
}

bool read_link(Registers& registers, i64 folder, u64 path, u64 buffer, u64 given_size) {
  const i64 size = static_cast<int>(given_size);
  if (size <= 0 || !names_own_program(folder, at<char>(path))) return false;
  const auto length = static_cast<i64>(length_of(process().program));
  registers.rax = length < size ? length : size;
  if (!is_readable(buffer, registers.rax)) return false;
  memcpy(at<char>(buffer), process().program, registers.rax);
  return true;
}

// The loader knows a library by its inode, and two files with the same content share one rewritten file.
bool stat_library(Thread& thread, Registers& registers, u64 buffer) {
  if (!is_loader() || static_cast<int>(registers.rdi) != thread.library.file) return false;
  run_as_given(registers);
  FileStatus& status = *at<FileStatus>(buffer);
  if (registers.rax != 0 || status.inode != thread.library.rewritten_inode) return true;
  status.device = thread.library.original.device;
  status.inode = thread.library.original.inode;
  return true;
}

// The segment with the descriptor is the last that the loader maps.
bool map_library(Thread& thread, Registers& registers) {
  if (!is_loader() || thread.library.file < 0 || static_cast<int>(registers.r8) != thread.library.file) return false;
  run_as_given(registers);
  const bool has_data =
      static_cast<i64>(registers.rax) > 0 && registers.r9 != 0 && is_readable(registers.rax, sizeof(abi::Descriptor));
  const abi::Descriptor* descriptor = has_data ? descriptor_at(registers.rax) : nullptr;
  if (descriptor == nullptr || descriptor->address != registers.r9) return true;
  const Lock lock;
  register_module(*descriptor, thread.library.path);
  thread.library.file = -1;
  return true;
}

bool guard_gs(Registers& registers) {
  if (static_cast<u32>(registers.rdi) == ARCH_SET_GS) refuse_gs();
  if (static_cast<u32>(registers.rdi) != ARCH_GET_GS) return false;
  run_as_given(registers);
  if (registers.rax == 0) *at<u64>(registers.rsi) = 0;
  return true;
}

// For an mprotect. A change to the original code would not reach the copy. The caller holds the Lock.
void guard_code(const Registers& registers) {
  const Module* module = (registers.rdx & PROT_WRITE) != 0 ? known_module_at(registers.rdi) : nullptr;
  if (module == nullptr || module->descriptor == nullptr) return;
  const abi::Array<abi::Block>& blocks = module->graph().blocks;
  if (registers.rdi > module->begin + blocks.end()[-1].address ||
      registers.rdi + registers.rsi <= module->begin + blocks[0].address)
    return;
  die("the program is about to change its own code, which then cannot be counted; leave that module out with "
      "--exclude");
}

bool exec(Thread& thread, Registers& registers) {
  {
    const Lock lock;
    note_ending(thread);
  }
  return process().is_recorded && exec_rewritten(thread, registers);
}

bool handle_syscall(Thread& thread, Registers& r) {
  const i64 folder = static_cast<int>(r.rdi);
  switch (static_cast<u32>(r.rax)) {
    case __NR_open: return open_file(thread, r, AT_FDCWD, r.rdi, static_cast<u32>(r.rsi));
    case __NR_openat: return open_file(thread, r, folder, r.rsi, static_cast<u32>(r.rdx));
    case __NR_readlink: return read_link(r, AT_FDCWD, r.rdi, r.rsi, r.rdx);
    case __NR_readlinkat: return read_link(r, folder, r.rsi, r.rdx, r.r10);
    case __NR_stat: return redirect_own_program(r, AT_FDCWD, r.rdi);
    case __NR_statx: return (r.rdx & AT_SYMLINK_NOFOLLOW) == 0 && redirect_own_program(r, folder, r.rsi);
    case __NR_fstat: return stat_library(thread, r, r.rsi);
    case __NR_newfstatat:
      return stat_library(thread, r, r.rdx) ||
             ((r.r10 & AT_SYMLINK_NOFOLLOW) == 0 && redirect_own_program(r, folder, r.rsi));
    case __NR_mmap: return map_library(thread, r);
    case __NR_arch_prctl: return guard_gs(r);
    case __NR_rt_sigaction: return change_action(thread, r);
    case __NR_execve:
    case __NR_execveat: return exec(thread, r);
    case __NR_rt_sigreturn: on_sigreturn(thread, r); return false;
    case __NR_clone:
    case __NR_clone3:
    case __NR_fork:
    case __NR_vfork: before_clone(thread, r); return false;
    default: break;
  }
  const Lock lock;
  if (r.rax == __NR_mprotect) guard_code(r);
  if (r.rax == __NR_munmap && is_loader()) forget_modules(r.rdi, r.rdi + r.rsi);
  if (r.rax == __NR_exit || r.rax == __NR_exit_group) {
    r.rax == __NR_exit ? note_thread_name(thread) : note_ending(thread);
    thread.has_exited = true;
  }
  return false;
}

void before_call(Thread& thread, Registers& registers, abi::CallHook hook) {
  if (hook == abi::CallHook::sets_handler) return unwrap_for_a_moment(thread, static_cast<u32>(registers.rdi));
  const Lock lock;
  Process& self = process();
  switch (hook) {
    case abi::CallHook::ends_process:
      note_ending(thread);
      thread.owner = 0;
      break;
    case abi::CallHook::clones:
      // Its child may have no FS of its own.
      self.tells_threads_by_id = true;
      for (u32 i = 0; i < self.module_count; i++) {
        const Module* module = known_module_at(self.modules[i].begin);
        if (module != nullptr && module->descriptor != nullptr) module->state().can_check_quickly = 0;
      }
      break;
    case abi::CallHook::protects_memory: return guard_code(registers);
    case abi::CallHook::switches_stack:
      thread.switch_low = registers.rsp();
      thread.has_switched = true;
      break;
    case abi::CallHook::takes_code_address: registers.rdi = to_original(registers.rdi); break;
    default: thread.call_argument = registers.rdi;
  }
}

void after_call(const Thread& thread, Registers& registers, abi::CallHook hook) {
  const Lock lock;
  if (hook == abi::CallHook::gives_code_address) {
    registers.rax = to_original(registers.rax);
    return;
  }
  // The program's own function of the same name may be of another kind.
  const i64 count = static_cast<int>(registers.rax);
  if (count <= 0 || thread.call_argument % sizeof(u64) != 0 || !is_readable(thread.call_argument, count * sizeof(u64)))
    return;
  for (u64* address = at<u64>(thread.call_argument); address < at<u64>(thread.call_argument) + count; address++) {
    if (const u64 original = to_original(*address); original != *address) *address = original;
  }
}

}  // namespace

extern "C" void tally_serve(Registers& registers) {
  Thread& thread = this_thread();
  const u64* below = at<u64>(registers.rsp());
  const auto hook = static_cast<abi::CallHook>(registers.request >> 8);
  if (registers.request >= TALLY_PROGRAM_AREA)
    return enter_frame(thread, registers.rsp(), static_cast<u32>(registers.request));
  switch (registers.request & 0xff) {
    case TALLY_REQUEST_MISS: {
      const Lock lock;
      registers.rcx = add_target(thread, static_cast<u32>(below[-2]), below[-1]);
      return;
    }
    case TALLY_REQUEST_SYSCALL:
      if (handle_syscall(thread, registers)) registers.resume += kSyscallSize;
      return;
    case TALLY_REQUEST_AFTER_CLONE: return after_clone(thread, registers);
    case TALLY_REQUEST_BEFORE_CALL: return before_call(thread, registers, hook);
    case TALLY_REQUEST_AFTER_CALL: return after_call(thread, registers, hook);
    case TALLY_REQUEST_SIGNAL: return on_signal(thread, registers);
    case TALLY_REQUEST_HANDLER_RETURNED: return on_handler_returned(thread, registers);
    case TALLY_REQUEST_LEAVE: return leave_frame(thread, registers.rsp());
    case TALLY_REQUEST_LAND: return land(thread, registers.rsp(), registers.resume);
    case TALLY_REQUEST_JUMP: return land(thread, registers.rsp() + TALLY_RED_ZONE, below[-1]);
    case TALLY_REQUEST_RING_FULL: return wait_for_ring(thread);
    default: refuse_gs();
  }
}

}  // namespace tally::runtime
