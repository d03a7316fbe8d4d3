// Every thread counts in a window of its own, so no increment needs a lock. A window outlives its thread and serves a
// later one, with its counts still in it; memory follows the number of threads at a time.
//
// The runtime makes each clone itself, with signals blocked. A child that shares memory finds all that it needs in a
// Thread that was reserved for it, and looks at nothing of its creator's, which may be cloning again or gone by then.
// A forked child writes nothing to shared memory until it has a window of its own.
#include "native/runtime/threads.h"

#include <asm/prctl.h>
#include <linux/errno.h>
#include <linux/sched.h>

#include "native/runtime/client_requests.h"
#include "native/runtime/connection.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/frames.h"
#include "native/runtime/heap.h"
#include "native/runtime/model.h"
#include "native/runtime/modules.h"
#include "native/runtime/output_file.h"
#include "native/runtime/regions.h"
#include "native/runtime/retire.h"
#include "native/runtime/sandbox.h"
#include "native/runtime/stepping.h"
#include "native/runtime/timing.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

u64 fs_base() {
  u64 base = 0;
  if (process().can_read_bases) {
    asm volatile("rdfsbase %0" : "=r"(base));
  } else {
    sys(__NR_arch_prctl, ARCH_GET_FS, &base);
  }
  return base;
}

u32 own_tid() { return static_cast<u32>(greatest<i64>(sys(__NR_gettid), 0)); }
bool is_alive(u32 tid) { return sys(__NR_tkill, tid, 0) != -ESRCH; }

void release(Thread& thread) {
  thread.state = Thread::free;
  thread.next_free = process().free_threads;
  process().free_threads = &thread;
}

Thread* make_thread() {
  Process& self = process();
  auto* memory = static_cast<u8*>(allocate_private(Thread::kStackSize + sizeof(Thread)));
  if (memory == nullptr) return nullptr;
  auto* thread = reinterpret_cast<Thread*>(memory + Thread::kStackSize);
  thread->stack_top = word(thread);
  thread->number = ++self.thread_count;
  thread->next = self.threads;
  publish(self.threads, thread);
  return thread;
}

bool has_or_gets_window(Thread& thread) {
  if (thread.window == nullptr) thread.window = make_window();
  return thread.window != nullptr;
}

// With no system calls in view, nothing says that a thread has ended. Its FS coming back is a hint, and a few others
// are checked each time.
void release_ended_threads(u64 fs) {
  constexpr int kChecks = 4;
  Process& self = process();
  const auto check = [](Thread& thread) {
    if (thread.state != Thread::running || is_alive(thread.tid)) return;
    thread.header().syscall = abi::kNotRunning;
    release(thread);
  };
  for (Thread* thread = self.threads; thread != nullptr && self.free_threads == nullptr; thread = thread->next) {
    if (thread->window != nullptr && thread->header().owner == fs) check(*thread);
  }
  for (int i = 0; i < kChecks && self.free_threads == nullptr && self.threads != nullptr; i++) {
    Thread* thread = self.next_to_check != nullptr ? self.next_to_check : self.threads;
    self.next_to_check = thread->next;
    check(*thread);
  }
}

// Null if there is no room for it.
Thread* reserve_thread(const Thread* creator) {
  Process& self = process();
  Thread* thread = self.free_threads != nullptr ? self.free_threads : make_thread();
  if (thread == nullptr) return nullptr;
  if (thread == self.free_threads) self.free_threads = thread->next_free;
  drop_open_regions(*thread);
  if (!has_or_gets_window(*thread) || !prepare_model(*thread)) {
    release(*thread);
    return nullptr;
  }
  thread->state = Thread::reserved;
  thread->group = creator != nullptr ? creator->group : &self.group;
  thread->filters = creator != nullptr ? creator->filters : nullptr;
  thread->careful_mode = creator != nullptr ? creator->careful_mode : u8{abi::kBlocksSignals};
  thread->is_freed_by_creator = thread->is_marked_idle = thread->is_ending = false;
  thread->unwrapped_signal = thread->deferred_count = 0;
  thread->library.file = -1;
  thread->serial = ++self.thread_serials;
  thread->marked[0] = thread->marked[1] = nullptr;
  thread->allocation.sp = 0;
  give_window(*thread, *thread->window);
  return thread;
}

// On the thread itself, with GS at its window.
void begin_running(Thread& thread, u32 syscall) {
  abi::Window& header = thread.header();
  header.tid = thread.tid = own_tid();
  header.owner = fs_base();
  header.request = 0;
  header.entry_mode = process().has_foreign_libc ? thread.careful_mode : 0;
  header.is_loading = header.has_switched = false;
  header.syscall = syscall;
  thread.state = Thread::running;
  begin_timing(thread);
  note_fs_base(thread, header.owner);
}

// What a thread takes along to another window.
struct CarriedState {
  explicit CarriedState(const abi::Window& header)
      : syscall(header.syscall),
        clock(header.clock),
        request(header.request),
        owner(header.owner),
        entry_mode(header.entry_mode),
        is_loading(header.is_loading) {}

  void put_into(abi::Window& header) const {
    header.clock = clock;
    header.request = request;
    header.owner = owner;
    header.entry_mode = entry_mode;
    header.is_loading = is_loading;
    header.syscall = syscall;
  }

  u32 syscall;
  u64 clock;
  u64 request;
  u64 owner;
  u8 entry_mode;
  bool is_loading;
};

void enter_window(Thread& thread, Window& window, const CarriedState& state) {
  give_window(thread, window);
  state.put_into(window.header());
  point_gs_at(window);
}

void forget_other_threads(const Thread* survivor) {
  Process& self = process();
  self.free_threads = self.next_to_check = nullptr;
  self.running_threads = survivor != nullptr ? 1 : 0;
  self.region_windows = 0;
  forget_live_blocks();
  for (Thread* thread = self.threads; thread != nullptr; thread = thread->next) {
    if (thread == survivor) continue;
    thread->window = nullptr;
    thread->regions = nullptr;
    release(*thread);
  }
}

// Returns whether the child now has a file apart from its parent's.
bool open_childs_file(Thread* thread, File& counters) {
  Process& self = process();
  if (!self.is_recorded) {
    open_output();
    store_graphs_again();
    return true;
  }
  Files files;
  u32 verdict = 0;
  const bool is_confined = self.group.kept_file >= 0;
  const Outcome outcome = thread != nullptr && !is_confined ? ask(*thread, {.kind = abi::Request::forked}, "", files,
                                                                  at<abi::Answer>(word(&verdict)), sizeof verdict)
                                                            : Outcome::unreachable;
  counters.reset(files.of[0].release());
  // A file that nobody reads would only grow.
  const bool is_unread = outcome == Outcome::recorder_is_gone;
  if (is_unread) __atomic_fetch_add(&self.file.header->lost_processes, 1, __ATOMIC_RELAXED);
  if (counters || is_unread) use_file(counters.number());
  if (self.file.header == nullptr) die("the program has no address space left for counters");
  if (self.file.is_private) self.file.header->is_abandoned = 1;
  begin_record();
  return counters || is_unread;
}

// Nothing in a forked child may still point into its parent's windows.
void begin_child(Thread& thread) {
  thread.marked[0] = thread.marked[1] = nullptr;
  thread.allocation.sp = 0;
  forget_region_windows(thread);
  begin_timing(thread);
  note_fs_base(thread, thread.header().owner);
}

// `thread` is the one that forked, if it is known; its frames are in Thread::frames.
void become_child(Thread* thread, const CarriedState& state) {
  Process& self = process();
  const u32 parent_pid = self.pid;
  const u64 inherited[] = {word(self.file.header), self.shared_end};
  const u8* const command = self.command.bytes;
  self.is_same_process = 1;
  self.pid = static_cast<u32>(greatest<i64>(sys(__NR_getpid), 0));
  if (thread != nullptr && thread->group != &self.group) self.group = *thread->group;
  if (thread != nullptr) thread->group = &self.group;
  forget_other_threads(thread);

  File counters;
  const bool has_own_file = open_childs_file(thread, counters);
  self.record->parent_pid = parent_pid;
  const u32 command_size = self.command.size;
  self.command = {};
  append(self.command, self.record->command, command, command_size);
  restate_modules();

  Window* const parents_windows = self.windows;
  self.window_count = 0;
  if (thread != nullptr) {
    Window* window = make_window();
    if (window == nullptr) die("the program has no address space left for counters");
    thread->tid = own_tid();
    thread->is_freed_by_creator = false;
    carry_model(*thread, *window);
    enter_window(*thread, *window, state);
    begin_stacks_with_saved_frames(*thread);
    begin_child(*thread);
  }
  self.file.descriptor = -1;
  for (Window* window = parents_windows; window != nullptr;) {
    Window* const next = window->next;
    drop_window(*window);
    window = next;
  }
  if (has_own_file) drop_inherited_mappings(inherited[0], inherited[1]);
}

// The parent goes on using its record and its other windows.
void become_child_in(Thread& thread, Thread& spare, const CarriedState& state) {
  Process& self = process();
  Window& window = *spare.window;
  self.is_same_process = 1;
  self.borrows_record = true;
  self.code.capacity = self.extents.capacity = self.notes.capacity = 0;
  forget_other_threads(&thread);
  window.next = nullptr;
  self.windows = &window;
  carry_model(thread, window);
  enter_window(thread, window, state);
  begin_stacks_with_saved_frames(thread);
  begin_child(thread);
}

Registers* on_stack(const Registers& registers, u64 rsp) {
  Registers* moved = at<Registers>(rsp - TALLY_RED_ZONE) - 1;
  *moved = registers;
  return moved;
}

Registers* fork(Thread& thread, Registers& registers) {
  const Lock lock;
  Process& self = process();
  const bool needs_spare = !allows_mapping(thread.filters);
  Thread* spare = needs_spare ? reserve_thread(&thread) : nullptr;
  if (needs_spare && spare == nullptr) {
    tell_user("the sandbox leaves no room to count one more process");
    finish_syscall(registers, -EAGAIN);
    return &registers;
  }
  const CarriedState state(thread.header());
  save_frames(thread, thread.frames, thread.header().node);
  self.random_state += kMixIncrement;
  const auto [result, new_rsp] = tally_clone(&registers, nullptr, 0);
  finish_syscall(registers, result);
  if (result < 0 && spare != nullptr) release(*spare);
  if (result != 0) return &registers;
  self.random_state = mix(self.random_state);
  if (new_rsp != 0) thread.frames.clear();
  spare != nullptr ? become_child_in(thread, *spare, state) : become_child(&thread, state);
  if (new_rsp == 0) return &registers;
  begin_on_new_stack(thread, new_rsp, registers.resume);
  return on_stack(registers, new_rsp);
}

Thread* reserve_child(Thread& thread, const Registers& registers, u64 flags) {
  const Lock lock;
  Thread* child = reserve_thread(&thread);
  if (child == nullptr) return nullptr;
  child->start = registers;
  child->creator_rsp = registers.rsp();
  child->is_freed_by_creator = (flags & CLONE_VFORK) != 0;
  if ((flags & CLONE_THREAD) == 0) {
    child->own_group = *thread.group;
    child->group = &child->own_group;
  }
  // A child on its creator's stack goes on in the creator's frames.
  child->frames.clear();
  if ((flags & CLONE_THREAD) == 0) save_frames(thread, child->frames, thread.header().node);
  process().running_threads++;
  return child;
}

void clone_sharing_memory(Thread& thread, Registers& registers, u64 flags) {
  Thread* child = reserve_child(thread, registers, flags);
  if (child == nullptr) {
    const Lock lock;
    if (!detach(abi::Note::no_room)) finish_syscall(registers, -EAGAIN);
    return;
  }
  // A vfork child overwrites the stack that the registers are on.
  const Registers saved = registers;
  const i64 result = tally_clone(&saved, child, child->stack_top).result;
  registers = saved;
  finish_syscall(registers, result);
  if (result > 0 && (flags & CLONE_VFORK) == 0) return;
  const Lock lock;
  process().running_threads--;
  release(*child);
}

bool is_asleep(u32 tid) {
  char path[48];
  char status[128];
  TextBuilder(path).add("/proc/").add(tid).add("/stat");
  read_text(path, status, sizeof status);
  char state = '\0';
  for (const char* next = status; *next != '\0'; next++) {
    if (next[0] == ')' && next[1] == ' ') state = next[2];
  }
  return state == 'S' || state == 'Z';
}

bool speaks_for_process(const Thread& thread) { return thread.group == &process().group && !process().borrows_record; }

}  // namespace

// `rsp` is as the kernel set it; it equals `creators_runtime_rsp` if the child got no stack of its own.
extern "C" [[noreturn]] void tally_thread_started(Thread& thread, u64 rsp, u64 creators_runtime_rsp) {
  point_gs_at(*thread.window);
  begin_running(thread, TALLY_IN_SYSCALL + __NR_clone);
  const bool has_new_stack = rsp != creators_runtime_rsp;
  Registers* registers = on_stack(thread.start, has_new_stack ? rsp : thread.creator_rsp);
  finish_syscall(*registers, 0);
  registers->outer = nullptr;
  thread.header().request = word(registers);
  {
    const Lock lock;
    if (has_new_stack) thread.frames.clear();
    begin_stacks_with_saved_frames(thread);
    if (has_new_stack) begin_on_new_stack(thread, rsp, registers->resume);
  }
  tally_resume(registers);
}

Thread* attach_thread() {
  Process& self = process();
  const abi::Window* header = window_at_gs();
  Thread* const inherited = header != nullptr ? at<Thread>(header->thread) : nullptr;
  if (inherited != nullptr && inherited->state == Thread::running && inherited->tid == own_tid()) {
    inherited->header().owner = fs_base();
    return inherited;
  }
  release_ended_threads(fs_base());
  Thread* thread = reserve_thread(inherited);
  if (thread == nullptr) return nullptr;
  point_gs_at(*thread->window);
  begin_running(*thread, 0);
  self.running_threads++;
  thread->frames.clear();
  begin_stacks_with_saved_frames(*thread);
  return thread;
}

void become_child_unseen() {
  const abi::Window* header = window_at_gs();
  Thread* thread = header != nullptr ? at<Thread>(header->thread) : nullptr;
  if (thread == nullptr) return become_child(nullptr, CarriedState(abi::Window()));
  // The parent has gone on, but the nodes above the one that called out do not change.
  save_frames(*thread, thread->frames, thread->caller);
  CarriedState state(*header);
  state.syscall = 0;
  state.request = 0;
  become_child(thread, state);
}

void make_spare_threads(u32 count) {
  for (; count > 0; count--) {
    Thread* thread = make_thread();
    if (thread == nullptr) return;
    if (has_or_gets_window(*thread) && process().has_stacks) thread->frames.reserve(1024);
    release(*thread);
  }
}

void move_to_window(Thread& thread, Window& window) {
  abi::Window& old = thread.header();
  if (process().settings.is_timing()) window.header().times = old.times;
  carry_model(thread, window);
  enter_window(thread, window, CarriedState(old));
  old.syscall = abi::kNotRunning;
}

Registers* clone(Thread& thread, Registers& registers) {
  const auto number = static_cast<u32>(registers.rax);
  if (number == __NR_clone3 && !is_readable(registers.rdi, sizeof(u64))) return &registers;
  const u64 flags = number == __NR_clone3  ? *at<u64>(registers.rdi)
                    : number == __NR_clone ? static_cast<u32>(registers.rdi)
                    : number == __NR_vfork ? CLONE_VM | CLONE_VFORK
                                           : 0;
  if ((flags & CLONE_NEWNET) != 0) keep_socket(thread);
  if (!block_signals_unless_deferred(thread, registers)) {
    retry_after_signal(thread, registers);
    return &registers;
  }
  if ((flags & CLONE_VM) == 0) {
    Registers* const next = fork(thread, registers);
    if (next->rax == 0) enter_open_regions(thread, 0);
    return next;
  }
  clone_sharing_memory(thread, registers, flags);
  return &registers;
}

void before_exit(Thread& thread, const Registers& registers) {
  Process& self = process();
  const auto number = static_cast<u32>(registers.rax);
  const bool ends_process = number == __NR_exit_group || self.running_threads == 1;
  end_all_regions(thread);
  end_timing(thread);
  if (ends_process) note_ending(thread, abi::ProcessRecord::exited, registers.rdi % 256);
  if (number == __NR_exit_group && thread.group == &self.group) return;
  pass_on_deferred_signals(thread);
  const Lock lock;
  note_thread_name(thread);
  if (!thread.is_freed_by_creator) {
    self.running_threads--;
    release(thread);
  }
  tally_unlock_and_exit(&self.lock, number, registers.rdi);
}

void note_ending(Thread& thread, abi::ProcessRecord::State state, u32 end) {
  Process& self = process();
  if (!speaks_for_process(thread)) return;
  if (state == abi::ProcessRecord::exited || state == abi::ProcessRecord::killed) finish_stand_in(thread);
  const Lock lock;
  self.record->end = end;
  publish(self.record->state, state);
  thread.is_ending = true;
  for (Thread* other = self.threads; other != nullptr; other = other->next) {
    if (other->state != Thread::running) continue;
    note_thread_name(*other);
    // Where the system calls are not in view, the kernel must say which threads are in one.
    if (!self.has_foreign_libc || other->header().syscall != 0) continue;
    other->is_marked_idle = other == &thread || !is_alive(other->tid) || is_asleep(other->tid);
    if (other->is_marked_idle) other->header().syscall = abi::kNotRunning;
  }
}

void note_going_on(Thread& thread) {
  if (!speaks_for_process(thread)) return;
  const Lock lock;
  process().record->state = abi::ProcessRecord::running;
  for (Thread* other = process().threads; other != nullptr; other = other->next) {
    if (other->is_marked_idle) other->header().syscall = 0;
    other->is_marked_idle = other->is_ending = false;
  }
}

}  // namespace tally::runtime
