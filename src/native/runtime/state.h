// All that the runtime remembers. It has no variables, since every module holds a copy of its code: the process's
// state is at a fixed address, and a thread's is at the start of its window.
#pragma once

#include "native/abi/protocol.h"
#include "native/abi/region.h"
#include "native/runtime/system.h"

namespace tally::runtime {

// The program's registers, as entries.S saves them.
struct Registers {
  u64 signal_mask;
  u64 r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax;
  u64 flags;
  u64 resume;  // where the program goes on
  u64 request;

  u64 rsp() const { return word(this + 1) + TALLY_RED_ZONE; }
};

// A range of code. Only rewritten modules have a descriptor.
struct Module {
  u64 begin;
  u64 end;
  const abi::Descriptor* descriptor;
  abi::ModuleKey key;
  u32 instance;
  u32 area;
  bool may_vanish;  // it can be unloaded without the runtime's seeing it

  const abi::Graph& graph() const { return descriptor->graph(); }
  u32 offset_of(u64 address) const { return static_cast<u32>(address - begin); }
  bool is_in_copy(u64 address) const {
    return descriptor != nullptr && offset_of(address) >= descriptor->copy.begin &&
           offset_of(address) < descriptor->copy.end;
  }
  bool is_in_runtime(u64 address) const {
    return descriptor != nullptr && offset_of(address) >= descriptor->runtime &&
           offset_of(address) < descriptor->copy.begin;
  }
  abi::ModuleState& state() const { return at<abi::ModuleState>(begin + descriptor->runtime)[-1]; }
};

// The kernel's struct sigaction.
struct Action {
  u64 handler;
  u64 flags;
  u64 restorer;
  u64 mask;
};

constexpr int kSignals = 65;

struct Actions {
  Action of[kSignals];
};

struct StackFrame {
  u64 sp;  // where its return address is
  u32 node;
  u32 frame;
};
static_assert(sizeof(StackFrame) == abi::TraceEvent::kFrameSize);

// The kernel's struct stat.
struct FileStatus {
  u64 device;
  u64 inode;
  u64 links;
  u32 mode;
  u32 rest[29];
};

struct Thread {
  u64 zero;  // so that a missing node matches no frame
  Thread* self;
  u64 owner;  // FS; 0 makes the next check fail, for something that is pending
  Thread* parent;
  StackFrame* top;
  StackFrame* limit;
  StackFrame* bottom;
  u64 switch_low;  // rsp before the last switch
  bool has_switched;
  bool is_tracing;
  bool is_loading;
  bool has_exited;
  u32 child_shift;
  u64* children;

  Thread* next;
  u32 tid;
  bool is_claimed;  // its parent has not yet returned from the clone
  bool is_marked_idle;
  u32 heap_end;  // these three are offsets in the window
  u32 heap_mapped_end;
  u32 nodes_mapped_end;
  u32 child_count;
  u32 serial;  // of the thread that has the window now
  u32 context;

  struct {
    u64 flags;
    u64 signal_mask;
    u64 resume;
    u64 rsp;
    Thread* child;
  } clone;

  Actions* actions;
  Actions own_actions;  // for a child that shares memory but not handlers

  // The library that the loader has open.
  struct {
    i64 file;
    u64 rewritten_inode;
    FileStatus original;
    char path[abi::kMaxPath];
  } library;

  u64 call_argument;
  u32 unwrapped_signal;
  bool is_ending;
  u64 arguments;  // memory for a script's argv, kept since a vfork child cannot give it back
  u64 arguments_size;

  template <typename T>
  T& in_window(u32 offset) {
    return *at<T>(word(this) + offset);
  }
  abi::Arena& arena() { return in_window<abi::Arena>(TALLY_ARENA); }
};
static_assert(offsetof(Thread, self) == TALLY_THREAD_SELF && offsetof(Thread, owner) == TALLY_THREAD_OWNER);
static_assert(offsetof(Thread, parent) == TALLY_THREAD_PARENT && offsetof(Thread, top) == TALLY_THREAD_TOP);
static_assert(offsetof(Thread, limit) == TALLY_THREAD_LIMIT && offsetof(Thread, bottom) == TALLY_THREAD_BOTTOM);
static_assert(offsetof(Thread, switch_low) == TALLY_THREAD_SWITCH_LOW);
static_assert(offsetof(Thread, has_switched) == TALLY_THREAD_SWITCHED);
static_assert(offsetof(Thread, is_tracing) == TALLY_THREAD_TRACING);
static_assert(offsetof(Thread, is_loading) == TALLY_THREAD_LOADING);
static_assert(offsetof(Thread, has_exited) == TALLY_THREAD_EXITED);
static_assert(offsetof(Thread, child_shift) == TALLY_THREAD_CHILD_SHIFT);
static_assert(offsetof(Thread, children) == TALLY_THREAD_CHILDREN);

// A stack that no thread is running on.
struct Context {
  u64 low;
  u64 high;
  StackFrame* frames;
  u32 count;
  u32 thread_serial;  // whose tree its nodes are in
  u32 number;
  u32 age;
};

struct Process {
  static constexpr u32 kMaxModules = 4096;
  static constexpr u32 kAreaGranules = TALLY_HEAP / TALLY_GRANULE;

  // The kernel clears this page in a forked child.
  alignas(kPage) u32 is_same_process;
  u32 lock;

  alignas(kPage) u64 magic;
  bool is_recorded;
  bool has_stacks;
  bool can_read_bases;  // with rdfsbase and rdgsbase
  bool tells_threads_by_id;
  u32 pid;
  abi::Limits limits;
  u64 entry;
  u64 vdso;
  u64 signal_wrapper;  // in a module that is never unloaded; 0 if there is none

  abi::Region* region;
  abi::Ledger* ledger;
  bool is_private;  // there is no file, so the counts will be lost
  u64 cursor;       // a shared mapping, from which the next is made
  u32 cursor_granule;
  u64 output_inode;

  Thread* threads;
  Thread* next_to_check;
  u64 next_window;
  u32 thread_serials;

  Context* contexts;  // by low
  u32 context_count;
  u32 context_numbers;
  u32 context_clock;
  u64 spare_frames;
  u64 spare_frames_end;
  u64 free_frames[32];  // by the logarithm of their size

  u32 module_count;
  u32 area_count;
  abi::RecorderAddress recorder;
  Actions actions;
  bool is_wanted[kAreaGranules];  // every window must have these granules
  char program[abi::kMaxPath];
  char output_pattern[abi::kMaxPath];
  char output[abi::kMaxPath];
  Module modules[kMaxModules];
  struct Area {
    abi::ModuleKey key;
    u32 begin;
    u32 end;
  } areas[kMaxModules];
};

inline Process& process() { return *at<Process>(TALLY_PROCESS); }

inline Thread& this_thread() {
  Thread* thread = nullptr;
  asm volatile("mov %%gs:%c1, %0" : "=r"(thread) : "i"(TALLY_THREAD_SELF));
  return *thread;
}

// Guards the Process. Signals are blocked while it is held.
class Lock {
 public:
  Lock() {
    for (u32 tries = 0; __atomic_exchange_n(&process().lock, 1, __ATOMIC_ACQUIRE) != 0; tries++) {
      // Sleeping lets a holder of lower priority run.
      const u64 moment[] = {0, 20'000};
      tries < 64 ? sys(__NR_sched_yield) : sys(__NR_nanosleep, moment);
    }
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { __atomic_store_n(&process().lock, 0, __ATOMIC_RELEASE); }
};

// Makes a complete record known to a reader in another process.
template <typename T>
void publish(T& place, T value) {
  __atomic_store_n(&place, value, __ATOMIC_RELEASE);
}

}  // namespace tally::runtime

// The assembly's symbols, in this module's copy of the runtime.
#pragma GCC visibility push(hidden)
extern "C" {
extern const tally::abi::RuntimeHeader tally_header;
extern const char tally_clone[], tally_signal_wrapper[], tally_signal_return[], tally_restorer[], tally_return[],
    tally_trace[], tally_trace_commit[];
}
#pragma GCC visibility pop
