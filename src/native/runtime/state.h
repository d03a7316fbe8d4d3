// All that the runtime remembers. It has no variables, since every module holds a copy of its code: the process's
// state is at a fixed address, and a thread's is found through its window.
#pragma once

#include "native/abi/call_tree.h"
#include "native/abi/protocol.h"
#include "native/runtime/private_memory.h"

namespace tally::runtime {

// The program's registers, as entries.S saves them on the program's stack.
struct Registers {
  u64 signal_mask;  // to go back to, if signals were blocked for this request
  u32 are_signals_blocked;
  u32 clears_gs;     // on the way back
  Registers* outer;  // the request that a signal interrupted to make this one
  u64 r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax;
  u64 flags;
  u64 resume;  // where the program goes on
  u64 request;

  u64 rsp() const { return word(this + 1) + TALLY_RED_ZONE; }
};

// A range of code. Only rewritten modules have a descriptor.
struct Module {
  u64 begin;
  u64 end;                            // 0 once it is unloaded
  const abi::Descriptor* rewritten;   // of any file from the rewriter
  const abi::Descriptor* descriptor;  // the same, if the module is counted
  abi::ModuleKey key;
  u64 device;  // of the original file
  u64 inode;
  u32 code;  // an index into the process's list
  u32 area;
  u32 area_end;
  bool may_vanish;  // it can be unloaded without the runtime's seeing it
  bool has_trampolines;
  u8* retired_units;  // a byte for each; null if there are none

  const abi::Graph& graph() const { return descriptor->graph(); }
  u32 offset_of(u64 address) const { return static_cast<u32>(address - begin); }
  bool holds(u64 address, u32 first, u32 after) const { return address - begin - first < after - first; }
  bool is_in_copy(u64 address) const {
    return descriptor != nullptr && holds(address, descriptor->copy.begin, descriptor->copy.end);
  }
  bool is_in_runtime(u64 address) const {
    return rewritten != nullptr && holds(address, rewritten->runtime, rewritten->copy.begin);
  }
  bool has(u32 any_of) const { return descriptor != nullptr && descriptor->has(any_of); }
  bool is_retired(u32 function) const {
    return retired_units != nullptr && retired_units[graph().functions[function].unit] != 0;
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

// A descriptor whose reads or writes the runtime must see.
struct WatchedFile {
  enum Kind : u8 { none, memory_map, own_memory, thread_name, random_bytes };

  i32 number;
  Kind kind;
  struct MapText* text;
};

// What the threads of one process share. A vfork child has its own, though it shares the runtime's memory.
struct ThreadGroup {
  Action actions[kSignals];  // as the program set them
  i32 kept_socket;           // these two are descriptors, or -1; see connection.h
  i32 kept_file;
  WatchedFile watched[16];
};

// A signal that has been put off; see stepping.h.
struct DeferredSignal {
  Action action;
  u64 info[16];
};

// An open frame, in terms that hold in any window.
struct SavedFrame {
  u64 sp;
  u32 site;
  u32 frame;
  u32 flags;
  u32 node;
};

// What a key of the call tree stands for. Finding it out takes searches in a module's graph, so it is remembered.
struct CallFacts {
  u32 key;
  u32 site;
  u32 frame;                // of the callee
  u32 flags;                // abi::Node::Flag
  u32 return_addresses[2];  // their low halves, in the copy and in the original; 0 unless the site is a call
};

// The private side of a window.
struct Window {
  static constexpr u32 kRememberedCalls = 2048;

  u64 base;
  Window* next;
  u32 number;
  u32 tree;      // a serial number of the tree that the thread uses now
  u32 root;      // its root
  u32 overflow;  // the node for calls that find no room for their own
  u32 heap_end;  // these three are offsets in the window
  u32 heap_mapped_end;
  u32 nodes_mapped_end;
  u32 node_limit;
  u32 accounts_mapped_end;
  u32 bucket_bits;
  u32* account_buckets;  // null until there is an account
  u32 user;              // the Thread::serial of the thread that its tree belongs to
  u32 mapped_span[2];    // among the libraries' areas, a range that is mapped with no gaps
  CallFacts calls[kRememberedCalls];

  template <typename T>
  T& get(u32 offset) const {
    return *at<T>(base + offset);
  }
  abi::Window& header() const { return get<abi::Window>(TALLY_WINDOW_HEADER); }
  abi::Node& node(u32 offset) const { return get<abi::Node>(offset); }
};

// A system call that is being timed.
struct TimedCall {
  abi::Account* account;
  u64 signal_context;  // of the handler that has interrupted it
};

// A call of an allocator that has not yet returned.
struct Allocation {
  u64 sp;  // of its return address; 0 if there is no such call
  u64 size;
  u64 result_place;
  abi::Account* account;
  struct LiveBlock {
    u64 address;
    u64 size;
    abi::Account* account;
  } freed;  // by a realloc, which may yet fail
};

// A thread's state has one owner at a time:
//
//   free ──the creator takes it──> reserved ──the new thread starts──> running ──it exits──> free
//
// The creator never touches it again after the clone, unless that failed or was a vfork.
struct Thread {
  enum State : u32 { free, reserved, running };
  static constexpr u32 kMaxDeferred = 8;
  static constexpr u64 kStackSize = 64 << 10;

  u32 caller;       // the node that last called code which is not rewritten, for a child that such code forks
  u8 careful_mode;  // the abi::EntryMode for a handler on an alternate stack
  State state;
  Window* window;
  Thread* next;
  Thread* next_free;
  u32 tid;
  u32 number;   // from 1, as they were made
  u32 serial;   // differs for each thread that has had this state
  u32 context;  // the number of the fiber that it runs, for timelines
  ThreadGroup* group;
  const struct Filter* filters;
  bool is_freed_by_creator;  // as after a vfork
  bool is_marked_idle;
  bool is_ending;
  u32 unwrapped_signal;
  u64 call_argument;
  u64 stack_top;
  u64 unmapped_rsp;  // where the program's stack was, while the thread runs on the spare one

  Registers start;  // for a thread that is starting: those of its creator
  u64 creator_rsp;
  Vector<SavedFrame> frames;  // scratch for moving frames to another tree

  u32 deferred_count;
  u64 unmasked_when_deferred;
  DeferredSignal deferred[kMaxDeferred];

  // The library that the loader has open.
  struct {
    i64 file;
    u64 rewritten_inode;
    abi::Original original;
  } library;
  Vector<const char*> arguments;  // a script's, kept since a vfork child cannot give memory back
  ThreadGroup own_group;

  struct Regions* regions;  // these two are null until they are needed
  struct Model* model;
  abi::Node* marked[2];  // see watched_frames.h
  bool has_changed_stack;
  Allocation allocation;
  abi::Account* timed_call;
  TimedCall interrupted_calls[4];
  u64 clock_readings[2];  // the time of day and the thread's CPU time, when both were last read

  abi::Window& header() const { return window->header(); }
};
static_assert(offsetof(Thread, caller) == TALLY_THREAD_CALLER &&
              offsetof(Thread, careful_mode) == TALLY_THREAD_CAREFUL_MODE);

// A counter file as a process has it mapped.
struct MappedFile {
  abi::FileHeader* header;
  bool is_private;  // there is no file, so the counts will be lost
  i64 descriptor;   // open for the moment, or negative
  u64 cursor;       // a mapping of `cursor_page`, from which later pages can be mapped with no descriptor
  u32 cursor_page;
};

// The private side of an abi::List.
struct SharedList {
  u8* bytes;
  u32 page;
  u32 size;
  u32 capacity;
};

// Where a module's counters are in every window.
struct Area {
  abi::ModuleKey key;
  u32 begin;
  u32 end;
};

struct Process {
  // The kernel clears this page in a child that was forked unseen.
  alignas(kPage) u32 is_same_process;
  u32 lock;

  alignas(kPage) bool is_detached;
  bool is_recorded;
  bool has_stacks;
  bool can_read_bases;  // with rdfsbase and rdgsbase
  bool tells_threads_by_id;
  bool wants_trampolines;
  bool has_foreign_libc;
  bool has_filters;
  bool watches_files;
  bool has_begun;  // code other than the loader's has run
  bool has_preempted;
  bool has_made_code;
  bool leaves_faults;  // those that kill the process are not wrapped
  bool is_static;
  bool has_changed_root;  // so the paths from the recorder may lead nowhere
  bool watches_frames;
  bool has_lost_ticks;  // the program has forbidden itself to read the time-stamp counter
  bool borrows_record;  // a forked child that could map nothing, and counts in a window of its parent's
  u64 magic;
  PrivateMemory memory;
  u32 pid;
  u32 wishes;
  abi::Settings settings;
  u64 random_state;
  u64 yield_state;
  u64* initial_stack;
  u64 first_bias;  // what the kernel added to the program's addresses, if it has moved since
  u64 entry;
  u64 vdso;
  u64 signal_wrapper;  // in a module that is never unloaded; 0 if there is none

  MappedFile file;
  abi::ProcessRecord* record;
  abi::Mailbox* mailbox;
  u64 shared_end;  // of the mappings of the header, the record and its lists
  SharedList code;
  SharedList extents;
  SharedList notes;
  SharedList command;
  Vector<u32> code_offsets;  // into `code`

  Thread* threads;
  Thread* free_threads;
  Thread* next_to_check;
  u32 running_threads;
  u32 thread_count;
  u32 thread_serials;
  u32 region_windows;
  struct Heap* heap;
  Window* windows;
  Window* spare_windows;  // private sides whose windows are gone
  u32 window_count;
  u32 trees;
  u64 next_window;
  struct Contexts* contexts;
  struct LineReader* map_lines;

  Vector<Module> modules;  // read without the lock
  Vector<Area> areas;      // by place
  const abi::Descriptor* program;
  bool shows_own_headers;
  ThreadGroup group;

  abi::RecorderAddress recorder;
  u32 root_length;
  u64 running_device;  // of the rewritten file that the kernel runs
  u64 running_inode;
  abi::Original original;    // of the program
  char name[abi::kMaxPath];  // that it was started by; for a stand-alone copy, the pattern of its output
  char output[abi::kMaxPath];
  u64 output_inode;
  bool reserves_disk;
};
static_assert(offsetof(Process, is_detached) == TALLY_PROCESS_DETACHED);

inline Process& process() { return *at<Process>(TALLY_PROCESS); }

inline Thread& this_thread() {
  Thread* thread = nullptr;
  asm volatile("mov %%gs:%c1, %0" : "=r"(thread) : "i"(TALLY_WINDOW_THREAD));
  return *thread;
}

// Guards the Process. No signal handler runs on a thread while it holds the lock.
class Lock {
 public:
  Lock() {
    for (u32 tries = 0; __atomic_exchange_n(&process().lock, 1, __ATOMIC_ACQUIRE) != 0; tries++) {
      // Sleeping lets a holder of lower priority run.
      if (tries < 100) {
        __builtin_ia32_pause();
      } else if (tries > 150 || sys(__NR_sched_yield) != 0) {
        sleep_briefly(20'000);
      }
    }
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { __atomic_store_n(&process().lock, 0, __ATOMIC_RELEASE); }
};

// A path from the recorder, as this process would name it.
inline const char* own_path(const char* path) {
  return length_of(path) > process().root_length && path[process().root_length] == '/' ? path + process().root_length
                                                                                       : path;
}

// Makes the program's own system call, as it stands in the registers.
inline i64 run_as_given(const Registers& r) {
  return raw_syscall(static_cast<u32>(r.rax), r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9);
}

// The runtime has done the system call in `registers` itself, so the program's instruction is skipped.
inline void finish_syscall(Registers& registers, i64 result) {
  registers.rax = result;
  registers.resume += kSyscallSize;
}

}  // namespace tally::runtime

// The assembly's symbols, in this module's copy of the runtime.
#pragma GCC visibility push(hidden)
extern "C" {
extern const tally::abi::RuntimeHeader tally_header;
extern const char tally_request[], tally_signal_wrapper[], tally_signal_return[], tally_restorer[], tally_return[],
    tally_wrapper_attached[], tally_no_such_call[], tally_peek_load[], tally_peek_failed[];

// entries.S describes these.
[[noreturn]] void tally_resume(tally::runtime::Registers* registers);
[[noreturn]] void tally_unlock_and_exit(tally::u32* lock, tally::u64 number, tally::u64 status);
struct CloneResult {
  tally::i64 result;
  tally::u64 new_rsp;
};
CloneResult tally_clone(const tally::runtime::Registers* registers, tally::runtime::Thread* child, tally::u64 stack);
tally::u64 tally_peek(tally::u64 address);
}
#pragma GCC visibility pop
