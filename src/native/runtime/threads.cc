// Every thread counts in a window of its own, so no increment needs a lock. A window outlives its thread and serves a
// later one, with its counts still in it; memory follows the number of threads at a time.
#include "native/runtime/threads.h"

#include <asm/prctl.h>
#include <linux/errno.h>
#include <linux/mman.h>
#include <linux/sched.h>

#include "native/runtime/modules.h"
#include "native/runtime/region.h"
#include "native/runtime/stacks.h"

namespace tally::runtime {
namespace {

u64 base_of(int which) {
  u64 base = 0;
  sys(__NR_arch_prctl, which, &base);
  return base;
}

void point_gs_at(Thread& thread) { sys(__NR_arch_prctl, ARCH_SET_GS, &thread); }

// So that the recorder does not overlook a child whose parent ends at once.
void count_fork(i32 change) {
  if (process().is_recorded) __atomic_fetch_add(&process().region->forks_under_way, change, __ATOMIC_RELEASE);
}

void note_forked(u32 pid) {
  auto& pids = process().region->recent_forks;
  if (process().is_recorded) publish(pids[pid % (sizeof pids / sizeof *pids)], pid);
}

bool is_alive(u32 tid) { return sys(__NR_tkill, tid, 0) != -ESRCH; }

// Windows are not reserved, which would break programs that limit their address space. They lie below the Process,
// where the kernel puts nothing unasked. A sanitizer may have claimed that range; then the kernel chooses.
Thread* map_window() {
  Process& self = process();
  self.next_window -= TALLY_WINDOW;
  void* window = map_private(TALLY_ARENA, self.next_window, MAP_FIXED_NOREPLACE);
  if (window == nullptr) {
    const i64 reserved = sys(__NR_mmap, 0, TALLY_WINDOW, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    window = reserved < 0 ? nullptr : map_private(TALLY_ARENA, reserved, MAP_FIXED);
  }
  return static_cast<Thread*>(window);
}

// Without the system calls in view, nothing says that a thread has ended. A few windows are checked each time.
Thread* find_free_window(u64 fs) {
  constexpr int kChecks = 4;
  Process& self = process();
  for (Thread* thread = self.threads; thread != nullptr; thread = thread->next) {
    const bool is_likely = thread->has_exited || (fs != 0 && thread->owner == fs);
    if (is_likely && !thread->is_claimed && (thread->tid == 0 || !is_alive(thread->tid))) return thread;
  }
  for (int i = 0; i < kChecks && fs != 0 && self.threads != nullptr; i++) {
    Thread* thread = self.next_to_check != nullptr ? self.next_to_check : self.threads;
    self.next_to_check = thread->next;
    if (!thread->is_claimed && !is_alive(thread->tid)) return thread;
  }
  return nullptr;
}

Thread* take_window(u64 fs) {
  Process& self = process();
  Thread* thread = find_free_window(fs);
  if (thread == nullptr) {
    thread = map_window();
    if (thread == nullptr) return nullptr;
    thread->self = thread;
    bind_arena(*thread);
    thread->next = self.threads;
    self.threads = thread;
  }
  thread->parent = thread;
  thread->tid = 0;
  thread->has_exited = thread->is_loading = thread->is_ending = false;
  thread->unwrapped_signal = 0;
  thread->library.file = -1;
  thread->actions = &self.actions;
  return thread;
}

Thread* find_thread(u64 address) {
  Thread* thread = process().threads;
  while (thread != nullptr && word(thread) != address) thread = thread->next;
  return thread;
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

}  // namespace

void refuse_gs() { die("the program uses the GS segment, where tally keeps its counters, so it cannot be counted"); }

Thread& attach_thread() {
  const auto tid = static_cast<u32>(sys(__NR_gettid));
  const u64 gs = base_of(ARCH_GET_GS);
  const u64 fs = base_of(ARCH_GET_FS);
  Thread* thread = find_thread(gs);
  if (gs != 0 && thread == nullptr) refuse_gs();
  if (thread == nullptr || thread->tid != tid) {
    thread = take_window(fs);
    if (thread == nullptr) die("the program has no address space left for counters");
    point_gs_at(*thread);
    if (base_of(ARCH_GET_GS) != word(thread)) die("this system does not let programs set GS, which counting needs");
    thread->tid = tid;
    thread->arena().is_idle = 0;
    begin_thread_stacks(*thread);
  }
  thread->owner = fs;
  return *thread;
}

void become_child() {
  Process& self = process();
  Thread* thread = find_thread(base_of(ARCH_GET_GS));
  // In a new pid namespace the recorder knows the process by another number.
  const bool has_same_pids = self.pid == self.ledger->outer_pid && sys(__NR_getppid) != 0;
  self.is_same_process = 1;
  self.pid = static_cast<u32>(sys(__NR_getpid));
  if (self.is_recorded) {
    open_ledger(self.ledger, has_same_pids ? self.pid : 0);
  } else {
    open_raw_profile(self.ledger);
    store_graphs_again();
  }
  for (Thread* other = self.threads; other != nullptr;) {
    Thread* next = other->next;
    if (other != thread) sys(__NR_munmap, other, TALLY_WINDOW);
    other = next;
  }
  self.threads = thread;
  self.next_to_check = nullptr;
  if (thread == nullptr) return;
  thread->next = nullptr;
  thread->tid = static_cast<u32>(sys(__NR_gettid));
  thread->is_claimed = false;
  bind_arena(*thread);
  thread->arena().is_idle = 0;
  keep_stacks_after_fork(*thread);
}

void before_clone(Thread& thread, Registers& registers) {
  const auto number = static_cast<u32>(registers.rax);
  if (number == __NR_clone3 && !is_readable(registers.rdi, sizeof(u64))) return;
  const u64 flags = number == __NR_clone3  ? *at<u64>(registers.rdi)
                    : number == __NR_clone ? static_cast<u32>(registers.rdi)
                    : number == __NR_vfork ? CLONE_VM | CLONE_VFORK
                                           : 0;
  thread.clone = {flags, registers.signal_mask, registers.resume + kSyscallSize, registers.rsp(), nullptr};
  thread.parent = &thread;
  if ((flags & CLONE_VM) != 0) {
    const Lock lock;
    Thread* child = take_window(0);
    if (child == nullptr) {
      registers.rax = -EAGAIN;
      registers.resume += kSyscallSize;
      return;
    }
    child->is_claimed = true;
    child->clone = thread.clone;
    child->parent = &thread;
    child->actions = thread.actions;
    if ((flags & CLONE_SIGHAND) == 0) {
      child->own_actions = *thread.actions;
      child->actions = &child->own_actions;
    }
    // Such a child can go on counting in this ledger after this process has ended.
    if ((flags & (CLONE_THREAD | CLONE_VFORK)) == 0) process().ledger->outer_pid = 0;
    thread.clone.child = child;
    point_gs_at(*child);
  } else {
    count_fork(1);
  }
  registers.signal_mask = ~u64{0};
  registers.resume = word(tally_clone);
}

void after_clone(Thread& thread, Registers& registers) {
  const auto result = static_cast<i64>(registers.rax);
  const u64 flags = thread.clone.flags;
  registers.signal_mask = thread.clone.signal_mask;
  registers.resume = thread.clone.resume;
  const Lock lock;
  if (result <= 0 && (flags & CLONE_VM) == 0) {
    if (result == 0) become_child();
    return count_fork(-1);
  }
  if (result == 0) {
    thread.tid = static_cast<u32>(sys(__NR_gettid));
    thread.owner = base_of(ARCH_GET_FS);
    return begin_cloned_stacks(thread, registers);
  }
  Thread* child = thread.clone.child;
  if (child == nullptr) return note_forked(static_cast<u32>(result));
  child->is_claimed = false;
  if (result > 0 && (flags & CLONE_VFORK) == 0) return;
  child->has_exited = true;
  child->tid = 0;
}

void note_ending(Thread& thread) {
  Process& self = process();
  // A vfork child ends alone.
  if (sys(__NR_getpid) != self.pid) return;
  self.ledger->has_ended = 1;
  thread.is_ending = true;
  for (Thread* other = self.threads; other != nullptr; other = other->next) {
    if (!other->has_exited) note_thread_name(*other);
    if (self.is_recorded || other->arena().is_idle != 0) continue;
    other->is_marked_idle = other == &thread || !is_alive(other->tid) || is_asleep(other->tid);
    if (other->is_marked_idle) other->arena().is_idle = 1;
  }
}

void note_going_on() {
  process().ledger->has_ended = 0;
  for (Thread* thread = process().threads; thread != nullptr; thread = thread->next) {
    if (thread->is_marked_idle) thread->arena().is_idle = 0;
    thread->is_marked_idle = thread->is_ending = false;
  }
}

}  // namespace tally::runtime
