// The first thing that happens in a process, in a thread and in a module: tally_attach().
#include <elf.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/prctl.h>

#include "native/abi/position.h"
#include "native/runtime/actions.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/frames.h"
#include "native/runtime/loading.h"
#include "native/runtime/modules.h"
#include "native/runtime/output_file.h"
#include "native/runtime/program_place.h"
#include "native/runtime/repeatable.h"
#include "native/runtime/retire.h"
#include "native/runtime/sandbox.h"
#include "native/runtime/sites.h"
#include "native/runtime/stepping.h"
#include "native/runtime/threads.h"
#include "native/runtime/trampolines.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

// What entries.S passes as the request.
enum Occasion : u64 { kFromOutside, kAtEntryPoint, kStartedByKernel };

void store_command(const InitialStack& stack) {
  constexpr u32 kMaxCommandSize = 128 << 10;
  Process& self = process();
  const u64 count = self.settings.keeps_arguments ? stack.argument_count() : least<u64>(stack.argument_count(), 1);
  for (u64 i = 0; i < count && stack.arguments()[i] != nullptr; i++) {
    const auto size = static_cast<u32>(length_of(stack.arguments()[i]) + 1);
    if (self.command.size + size > kMaxCommandSize) break;
    append(self.command, self.record->command, stack.arguments()[i], size);
  }
}

void begin_process(u64* first_stack) {
  constexpr u64 kCanReadBases = 1 << 1;  // HWCAP2_FSGSBASE
  Process& self = process();
  const InitialStack stack(first_stack);
  self.magic = abi::kDescriptorMagic;
  self.is_same_process = 1;
  self.memory = {TALLY_PROCESS + sizeof self, TALLY_PROCESS + kFirstPrivateMemory};
  self.settings = {};
  self.group.kept_file = self.group.kept_socket = -1;
  self.pid = static_cast<u32>(sys(__NR_getpid));
  self.next_window = TALLY_PROCESS;
  self.can_read_bases = (stack.auxiliary(AT_HWCAP2) & kCanReadBases) != 0;
  self.initial_stack = first_stack;
  self.entry = stack.auxiliary(AT_ENTRY);
  self.vdso = stack.auxiliary(AT_SYSINFO_EHDR);
  self.has_foreign_libc = own_descriptor().has(abi::kHasForeignLibc);
}

Thread& attach_or_die() {
  Thread* thread = attach_thread();
  if (thread == nullptr) die("the program has no address space left for counters");
  return *thread;
}

// The descriptor through which the program was executed, or -1.
i64 find_program_file(const InitialStack& stack) {
  const char* path = at<char>(stack.auxiliary(AT_EXECFN));
  const char* digits = path != nullptr ? after_prefix(path, "/dev/fd/") : nullptr;
  if (path != nullptr && digits == nullptr) digits = after_prefix(path, "/proc/self/fd/");
  return digits != nullptr ? static_cast<i64>(parse_number(digits, 10)) : -1;
}

// Makes the process look as if the kernel had started the original. Returns the module that runs first.
const abi::Descriptor& load(const InitialStack& stack, const abi::Launch& launch) {
  Process& self = process();
  const abi::Descriptor& program = own_descriptor();
  self.program = &program;
  self.entry = base_of(program) + program.entry;
  TextBuilder(self.name).add(launch.name);
  stack.set_auxiliary(AT_EXECFN, word(self.name));
  stack.set_auxiliary(AT_ENTRY, self.entry);
  stack.set_auxiliary(AT_PHDR, base_of(program) + program.loader_headers.begin);
  stack.set_auxiliary(AT_PHNUM, (program.loader_headers.end - program.loader_headers.begin) / sizeof(Elf64_Phdr));
  if (self.settings.is_repeatable) fill_repeatably(at<u8>(stack.auxiliary(AT_RANDOM)), 16);
  register_module(program, &launch.originals[0]);
  if (launch.loader < 0) return program;
  const abi::Descriptor& loader = map_loader(File(launch.loader).number());
  stack.set_auxiliary(AT_BASE, base_of(loader) - loader.link_base);
  register_module(loader, &launch.originals[1]);
  return loader;
}

void start_recorded(Registers& registers) {
  Process& self = process();
  const InitialStack stack(self.initial_stack);
  constexpr int kFromHere = 1;
  const File program(find_program_file(stack));
  // The position in that file is the number of the counter file's descriptor.
  File counters(sys(__NR_lseek, program.number(), 0, kFromHere));
  self.is_recorded = true;
  use_file(counters.number());
  if (self.file.is_private || self.file.header->magic != abi::kFileMagic || !resume_record()) {
    die("this file from tally's cache runs only under `tally record`");
  }
  self.settings = self.file.header->settings;
  self.yield_state = self.settings.yield_seed;
  const abi::List place = self.record->launch;
  const auto* launch = at<abi::Launch>(map_pages(self.file, place.page, pages_for(place.size), 0));
  if (launch == nullptr) die("the program has no address space left for counters");
  self.recorder = launch->recorder;
  self.wishes = launch->wishes;
  self.root_length = launch->root_length;
  self.random_state = launch->random_seed;
  self.original.device = launch->originals[0].device;
  self.original.inode = launch->originals[0].inode;
  TextBuilder(self.original.path).add(launch->originals[0].path);
  self.group.kept_socket = launch->kept_socket;
  self.group.kept_file = launch->keeps_file ? static_cast<i32>(counters.number()) : -1;
  self.watches_files = launch->keeps_file || launch->kept_socket >= 0;
  self.has_stacks = own_descriptor().has(abi::kHasStacks);
  store_command(stack);

  // Under filters the thread comes first, so that they are heeded; otherwise last, which takes fewer mappings.
  if (launch->filter_size != 0) inherit_filters(attach_or_die(), at<u8>(word(launch + 1)), launch->filter_size);
  const abi::Descriptor& first = load(stack, *launch);
  leave_first_place(stack);
  Thread& thread = attach_or_die();
  self.has_begun = self.is_static = launch->loader < 0;
  thread.header().is_loading = first.has(abi::kLoaderIsLibc);
  begin_wrapping_signals(thread, first);
  if (self.has_foreign_libc) want_trampolines();

  FileStatus status{};
  status_of(program.number(), status);
  self.running_device = status.device;
  self.running_inode = status.inode;
  sys(__NR_prctl, PR_SET_NAME, last_component(self.name));
  note_thread_name(thread);
  const i64 kept[] = {self.group.kept_socket, self.group.kept_file};
  for (const i64 file : kept) {
    if (file >= 0) sys(__NR_fcntl, file, F_SETFD, FD_CLOEXEC);
  }
  if (launch->keeps_file) counters.release();
  self.file.descriptor = -1;
  registers.signal_mask = launch->signal_mask;
  registers.are_signals_blocked = allows_blocking_signals(thread.filters);
  sys(__NR_munmap, launch, place.size);
  publish(self.record->state, abi::ProcessRecord::running);
  registers.resume = enter_by_no_edge(thread, base_of(first) + first.entry, registers.rsp());
}

void start_alone() {
  Process& self = process();
  const InitialStack stack(self.initial_stack);
  // Only a program's runtime gets the SIGBUS of a full disk.
  self.reserves_disk = !own_descriptor().has(abi::kIsProgram | abi::kIsLoader);
  self.has_begun = true;
  notice_unseen_forks();
  self.wants_trampolines = true;
  choose_output(stack);
  open_output();
  store_command(stack);
}

// The program has taken GS for itself, or has no room for one more thread.
void go_on_uncounted(Registers& registers, abi::Note::Cause cause) {
  const abi::Descriptor& descriptor = own_descriptor();
  Module module{base_of(descriptor), 0, &descriptor, &descriptor};
  module.has_trampolines = true;
  const bool is_known = known_module_at(word(&descriptor)) != nullptr;
  if (!detach(cause) || (!is_known && !remove_trampolines(module, 0, abi::kNone))) {
    die("the program cannot be counted any further, and its code cannot be restored");
  }
  if (module.is_in_copy(registers.resume)) {
    registers.resume = module.begin + abi::original_of(descriptor.graph(), module.offset_of(registers.resume));
  } else if (registers.resume == word(tally_wrapper_attached)) {
    const u64 handler = process().group.actions[static_cast<u32>(registers.rdi) % kSignals].handler;
    registers.resume = handler > kIgnore ? handler : word(tally_return);
  }
}

// Threads that were counted before the first module with stacks came get theirs now.
void begin_keeping_stacks() {
  process().has_stacks = true;
  for (Thread* thread = process().threads; thread != nullptr; thread = thread->next) {
    thread->frames.clear();
    if (thread->state == Thread::running) begin_stacks_with_saved_frames(*thread);
  }
}

Thread* attach(Registers& registers, const abi::ModuleState& state) {
  Process& self = process();
  const abi::Descriptor& descriptor = own_descriptor();
  const Lock lock;
  if (self.magic == 0) {
    begin_process(registers.request == kFromOutside ? InitialStack::ask_kernel() : at<u64>(registers.rsp()));
    if (!descriptor.has(abi::kStandsAlone)) {
      start_recorded(registers);
      return nullptr;
    }
    start_alone();
  }
  // A loader that was run as a program has loaded this one.
  if (registers.request == kStartedByKernel) {
    registers.resume = enter_by_no_edge(this_thread(), base_of(descriptor) + descriptor.entry, registers.rsp());
    return nullptr;
  }
  u64 gs = 0;
  if (self.is_detached || (window_at_gs(&gs) == nullptr && gs != 0)) {
    go_on_uncounted(registers, abi::Note::uses_gs);
    return nullptr;
  }
  if (self.is_same_process == 0) become_child_unseen();
  if (state.is_registered == 0) register_module(descriptor, nullptr);
  if (descriptor.has(abi::kHasStacks) && !self.has_stacks) begin_keeping_stacks();
  Thread* thread = state.is_registered != 0 ? attach_thread() : nullptr;
  if (thread == nullptr) {
    go_on_uncounted(registers, abi::Note::no_room);
    return nullptr;
  }
  if (self.signal_wrapper == 0 && descriptor.has(abi::kIsProgram | abi::kIsLoader))
    begin_wrapping_signals(*thread, descriptor);
  if (thread->unwrapped_signal != 0) wrap_again(*thread);
  return thread;
}

// Without the Lock, which the thread may be holding if a signal has brought it here.
bool is_attached_already(const abi::ModuleState& state) {
  const Process& self = process();
  abi::Window* header = state.is_registered != 0 && self.is_same_process != 0 ? window_at_gs() : nullptr;
  if (header == nullptr || self.is_detached) return false;
  const Thread& thread = *at<Thread>(header->thread);
  const i64 tid = sys(__NR_gettid);
  if (thread.state != Thread::running || (tid >= 0 && thread.tid != tid)) return false;
  if (header->request == 0 && (thread.is_ending || thread.unwrapped_signal != 0)) return false;
  if (self.can_read_bases && !thread.is_ending && thread.unwrapped_signal == 0) {
    asm volatile("rdfsbase %0" : "=r"(header->owner));
  }
  return true;
}

}  // namespace

extern "C" void tally_attach(Registers& registers) {
  const abi::Descriptor& descriptor = own_descriptor();
  const auto& state = *at<abi::ModuleState>(base_of(descriptor) + descriptor.runtime - TALLY_STATE_SIZE);
  if (state.is_registered == 0) {
    const i64 mapped = raw_syscall(__NR_mmap, TALLY_PROCESS, kFirstPrivateMemory, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    const bool is_there = mapped == TALLY_PROCESS || mapped == -EEXIST;
    if (!is_there || (process().magic != 0 && process().magic != abi::kDescriptorMagic)) {
      die("the program has modules from different versions of tally, or no address space for its counters");
    }
  }
  if (registers.request == kStartedByKernel && process().magic == 0) {
    const InitialStack stack(at<u64>(registers.rsp()));
    if (const i64 distance = map_program_in_usual_place(find_program_file(stack), stack)) {
      registers.resume = stack.auxiliary(AT_ENTRY) + distance;
      return;
    }
  }
  if (registers.request == kFromOutside && is_attached_already(state)) return;
  if (registers.request != kStartedByKernel) block_signals(registers);
  Thread* thread = attach(registers, state);
  if (thread != nullptr && thread->is_ending) note_going_on(*thread);
}

}  // namespace tally::runtime
