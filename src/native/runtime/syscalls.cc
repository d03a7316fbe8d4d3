#include "native/runtime/syscalls.h"

#include <asm/prctl.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/sched.h>

#include "native/runtime/actions.h"
#include "native/runtime/connection.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/exec.h"
#include "native/runtime/loading.h"
#include "native/runtime/memory_lock.h"
#include "native/runtime/model.h"
#include "native/runtime/modules.h"
#include "native/runtime/own_files.h"
#include "native/runtime/repeatable.h"
#include "native/runtime/retire.h"
#include "native/runtime/sandbox.h"
#include "native/runtime/signals.h"
#include "native/runtime/threads.h"
#include "native/runtime/timing.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

bool is_loader() { return process().is_recorded && own_descriptor().has(abi::kIsLoader); }

// Generated code may be entered only from other code that is not rewritten, and so never be seen to run.
void note_made_code(u64 address) {
  if (process().has_made_code || (address != 0 && known_module_at(address) != nullptr)) return;
  const Lock lock;
  process().has_made_code = true;
  add_note({abi::Note::made_code});
}

void before_protecting(const Registers& r) {
  if ((r.rdx & PROT_WRITE) != 0) before_changing(r.rdi, r.rdi + align_up(r.rsi, kPage), abi::Note::made_writable);
  if ((r.rdx & PROT_EXEC) != 0 && !is_loader()) note_made_code(r.rdi);
}

// The range is about to hold something else, or nothing.
void before_replacing(u64 begin, u64 size) {
  const u64 end = begin + align_up(size, kPage);
  for (const Module& module : process().modules.rows()) {
    if (module.end == 0 || module.rewritten == nullptr || word(module.rewritten) - begin >= end - begin) continue;
    const Lock lock;
    forget_modules(begin, end);
    break;
  }
  before_changing(begin, end, abi::Note::remapped);
}

void before_mapping(const Registers& r) {
  if ((r.r10 & MAP_FIXED) != 0) before_replacing(r.rdi, r.rsi);
  if ((r.rdx & PROT_EXEC) != 0 && (!is_loader() || (r.r10 & MAP_ANONYMOUS) != 0)) note_made_code(0);
}

void before_arch_prctl(Thread& thread, Registers& registers) {
  const auto operation = static_cast<u32>(registers.rdi);
  if (operation == ARCH_SET_FS) note_fs_base(thread, registers.rsi);
  if (operation == ARCH_SET_GS) return give_up_gs(registers);
  if (operation != ARCH_GET_GS) return;
  finish_syscall(registers, run_as_given(registers));
  if (registers.rax == 0) *at<u64>(registers.rsi) = 0;
}

void after_opening(Thread& thread, Registers& registers, u64 path, u64 flags) {
  const bool is_library = is_loader() && (thread.header().is_loading || !own_descriptor().has(abi::kLoaderIsLibc)) &&
                          (flags & ~u64{O_LARGEFILE}) == (O_RDONLY | O_CLOEXEC);
  is_library ? after_opening_library(thread, registers, at<char>(path)) : after_open(thread, registers, flags);
}

void after_status(Thread& thread, i64 file, u64 status) {
  if (is_loader() && file >= 0 && file == thread.library.file) after_library_status(thread, *at<FileStatus>(status));
  after_stat(*at<FileStatus>(status));
}

// A child cannot say itself that it was killed by a signal, or that it left the copy and exited from its original code.
void note_ended_child(u64 pid, u32 signal) {
  const Lock lock;
  add_note({abi::Note::child_ended, abi::Note::none, signal, pid});
}

void after_waiting(u32 number, const Registers& r) {
  constexpr i32 kExited = 1, kKilled = 2, kDumped = 3;
  if (number == __NR_wait4 && r.rax != 0 && r.rsi != 0) {
    const u32 signal = *at<u32>(r.rsi) & 0x7f;
    if (signal != 0x7f) note_ended_child(r.rax, signal);
  }
  const i32* info = at<i32>(r.rdx);
  if (number != __NR_waitid || info == nullptr) return;
  if (info[2] == kExited) note_ended_child(info[4], 0);
  if (info[2] == kKilled || info[2] == kDumped) note_ended_child(info[4], info[6]);
}

void follow_result(Thread& thread, Registers& r, u32 number) {
  if (number == __NR_execve || number == __NR_execveat) return after_failed_exec(thread);
  if (static_cast<i64>(r.rax) < 0) return;
  const i64 file = static_cast<int>(r.rdi);
  switch (number) {
    case __NR_open: return after_opening(thread, r, r.rdi, static_cast<u32>(r.rsi));
    case __NR_openat: return after_opening(thread, r, r.rsi, static_cast<u32>(r.rdx));
    case __NR_openat2: return after_open(thread, r, *at<u64>(r.rdx));
    case __NR_readlink: return after_readlink(r, AT_FDCWD, r.rdi, r.rsi, static_cast<u32>(r.rdx));
    case __NR_readlinkat: return after_readlink(r, file, r.rsi, r.rdx, static_cast<u32>(r.r10));
    case __NR_stat: return after_status(thread, -1, r.rsi);
    case __NR_fstat: return after_status(thread, file, r.rsi);
    case __NR_newfstatat: return after_status(thread, file, r.rdx);
    case __NR_statx: return after_statx(r);
    case __NR_mmap:
      if (is_loader() && thread.library.file >= 0 && static_cast<int>(r.r8) == thread.library.file)
        after_mapping_library(thread, r);
      return;
    case __NR_wait4:
    case __NR_waitid: return after_waiting(number, r);
    case __NR_getrandom:
      if (process().settings.is_repeatable) fill_repeatably(at<u8>(r.rdi), r.rax);
      return;
    default: return;
  }
}

u64 spare_stack_of(const Thread& thread) { return thread.stack_top - TALLY_SPARE_STACK; }

Registers* moved_to(u64 rsp, const Registers& registers) {
  return &(at<Registers>(rsp - TALLY_RED_ZONE)[-1] = registers);
}

// A detached thread unmaps its own stack just before it exits. Its own code needs none from then on, but the copy does.
Registers* before_unmapping(Thread& thread, Registers& r) {
  before_replacing(r.rdi, r.rsi);
  if (r.rsp() - r.rdi > r.rsi) return &r;
  thread.unmapped_rsp = r.rsp();
  return moved_to(spare_stack_of(thread), r);
}

// The `munmap` may have failed, or the thread may have mapped its stack again.
bool has_stack_again(const Thread& thread, const Registers& r, u32 number) {
  if (r.rsp() != spare_stack_of(thread)) return false;
  const bool has_failed = static_cast<i64>(r.rax) < 0;
  if (number == __NR_munmap) return has_failed && thread.unmapped_rsp - r.rdi <= r.rsi;
  const u64 lowest = thread.unmapped_rsp - TALLY_RED_ZONE - sizeof r;
  return number == __NR_mmap && !has_failed && (r.rdx & PROT_WRITE) != 0 && lowest >= r.rax &&
         thread.unmapped_rsp - r.rax <= r.rsi;
}

// The recorder is reading the counters. It may have died meanwhile.
void wait_while_held(const u8& hook) {
  constexpr u32 kPatience = 20'000;
  for (u32 waits = 0; waits < kPatience && (acquire(hook) & abi::Window::kHold) != 0; waits++) sleep_briefly(50'000);
}

}  // namespace

void give_up_gs(Registers& registers) {
  const Lock lock;
  if (!detach(abi::Note::uses_gs)) {
    die("the program uses the GS segment, where tally keeps its counters, and this system does not let tally give it "
        "up");
  }
  registers.clears_gs = 1;
}

Registers* before_syscall(Thread& thread, Registers& r) {
  const auto number = static_cast<u32>(r.rax);
  begin_call(thread, r);
  if (!abi::is_always_hooked_before(number) && !(process().watches_files && abi::takes_watched_descriptor(number))) {
    return &r;
  }
  if (process().is_static) show_own_headers();
  if (number == __NR_exit) before_exit(thread, r);
  if (!reaches_kernel(thread, r)) return &r;
  switch (number) {
    case __NR_clone:
    case __NR_clone3:
    case __NR_fork:
    case __NR_vfork: return clone(thread, r);
    case __NR_execve:
    case __NR_execveat: before_exec(thread, r); break;
    case __NR_exit_group: before_exit(thread, r); break;
    case __NR_rt_sigaction: change_action(thread, r); break;
    case __NR_rt_sigreturn: before_sigreturn(thread, r); break;
    case __NR_arch_prctl: before_arch_prctl(thread, r); break;
    case __NR_prctl:
    case __NR_seccomp: before_confinement(thread, r); break;
    case __NR_unshare:
    case __NR_setns:
      if ((number == __NR_setns && r.rsi == 0) || ((number == __NR_setns ? r.rsi : r.rdi) & CLONE_NEWNET) != 0)
        keep_socket(thread);
      process().has_changed_root = true;
      break;
    case __NR_chroot: process().has_changed_root = true; break;
    case __NR_mlockall: lock_programs_memory(r); break;
    case __NR_mmap: before_mapping(r); break;
    case __NR_munmap: return before_unmapping(thread, r);
    case __NR_mremap:
      if ((r.r10 & MREMAP_FIXED) != 0) before_replacing(r.r8, r.rdx);
      break;
    case __NR_mprotect:
    case __NR_pkey_mprotect: before_protecting(r); break;
    default:
      if (abi::takes_watched_descriptor(number)) before_using_descriptor(thread, r);
  }
  return &r;
}

Registers* after_syscall(Thread& thread, Registers& r) {
  const u32 number = thread.header().syscall - TALLY_IN_SYSCALL;
  end_call(thread, r);
  const u8& hook = thread.header().hooks_after[number % 256];
  if (!abi::is_hooked_after(number) && (acquire(hook) & abi::Window::kHold) == 0) return &r;
  const OwnTime own_time(thread);
  wait_while_held(hook);
  follow_result(thread, r, number);
  return has_stack_again(thread, r, number) ? moved_to(thread.unmapped_rsp, r) : &r;
}

}  // namespace tally::runtime
