// The shared memory in which counts outlive their process. Under `record` it is a memory file that the recorder makes
// for each program of each process; a stand-alone copy uses a real file, which is then its profile. The file is sparse,
// and its pages are handed out once and never reused.
//
//   FileHeader -> ProcessRecord -> its list of code, its list of notes, and the extents of its windows
//
// A file has more than one ProcessRecord only where a process could not get a file of its own; see protocol.h.
// A record is complete before anything points to it, since the process may be killed at any moment.
#pragma once

#include "native/abi/metrics.h"
#include "native/abi/module.h"

namespace tally::abi {

constexpr u64 kFileMagic = 0x574152594c4c4154;  // "TALLYRAW"
constexpr u64 kPageSize = 4096;
constexpr u32 kMaxPath = 4096;

// What the recording's options mean to the runtime.
struct Settings {
  u32 max_nodes = 16'000'000;  // in one window
  u32 max_contexts = 65'536;
  u32 yield_seed = 0;  // for tests: unless it is 0, the runtime dawdles at random before each of its system calls
  bool is_tracing = false;
  bool keeps_arguments = false;
  bool is_repeatable = false;
  bool tracks_heap = false;
  bool is_stand_in = false;  // for valgrind
  bool counts_updates_as_writes = false;
  u64 tick_factor = 0;  // nanoseconds in 2^32 ticks; 0 unless system calls are timed
  CacheGeometry fetch_cache;
  CacheGeometry data_cache;
  CacheGeometry last_cache;

  bool is_timing() const { return tick_factor != 0; }
  bool simulates() const { return data_cache.sets != 0; }
};
constexpr u32 kMaxNodes = 32'000'000;

struct FileHeader {
  u64 magic = kFileMagic;
  u32 version = TALLY_ABI_VERSION;
  u32 pages = 1;         // handed out so far
  u32 capacity = 0;      // in pages
  u32 last_process = 0;  // a page
  u32 is_abandoned = 0;  // the recorder has stopped reading
  u32 looks = 0;         // counts up as the recorder looks at the mailboxes
  u32 lost_processes = 0;
  u64 serial = 0;  // by which the recorder knows the file; random, so that no process can ask for another's
  Settings settings;
  u32 switches = 0;  // counts up with each start, stop and zeroing, and is odd while counting is stopped
  u32 zeroings = 0;
};

// Rows in consecutive pages. A list that outgrows its pages moves, so both fields change in one store.
struct alignas(8) List {
  u32 page = 0;
  u32 size = 0;  // in bytes
};

// A rewritten module, or other code that control went to. Its path follows it in the list.
struct CodeRecord {
  enum Kind : u32 { unknown, counted, file, vdso, generated };

  Kind kind = unknown;
  u32 size = 0;  // with the path and padding
  u64 base = 0;  // where it is loaded now, or was last
  ModuleKey key{};
  u32 flags = 0;
  u32 area = 0;
  u32 area_size = 0;
  u32 sites = 0;
  List packed_graph;  // only a stand-alone module stores its graph

  const char* path() const { return reinterpret_cast<const char*>(this + 1); }
};

// Pages of a window, and where they are in the file.
struct Extent {
  u32 window;  // numbered within the process
  u32 first;
  u32 count;
  u32 file_page;
};

// Something that happened in a process, and that the profile must mention.
struct Note {
  enum Kind : u8 {
    retired,            // `value` is the address in `code` from which functions ran uncounted
    detached,           // the whole process went on uncounted
    no_trampolines,     // uncounted code may have entered `code` unseen
    made_code,          // memory was made executable
    uncounted_program,  // started without the recorder's knowing which
    child_ended,        // `value` is its process id, and `code` the signal that killed it, or 0
    stale_code,         // `code` changed at `value`, and its copy could not be retired
    lost_region,        // there was no room for a region's window
    preempted,          // a signal handler pushed an original address, to which a plain `ret` may go
  };
  // Why code was retired, or the process detached.
  enum Cause : u8 { none, made_writable, overwritten, remapped, uses_gs, no_room, no_recorder };

  Kind kind;
  Cause cause;
  u32 code;
  u64 value;
};

struct ProcessRecord {
  enum State : u32 {
    starting,  // made by the program before it, which is calling exec
    running,
    replaced,   // by exec, or about to be
    exited,     // `end` is the status
    killed,     // `end` is the signal
    ending,     // a stand-alone copy has called a function that ends the process
    discarded,  // its exec failed, or it started again before any of the program's code ran
  };

  u32 previous = 0;  // a page
  State state = starting;
  u32 end = 0;
  u32 pid = 0;  // these two as the process sees them
  u32 parent_pid = 0;
  u32 has_losses = 0;     // it ran out of room, and kept some counts where nobody sees them
  u32 mailbox = 0;        // a page; see protocol.h
  u32 full_windows = 0;   // that it has left for the recorder to take
  u32 taken_windows = 0;  // the recorder counts these
  u64 id[2] = {};         // random; names a stand-alone copy's recording
  List code;
  List extents;
  List notes;
  List command;         // words, each ended by a zero; only the first unless arguments are kept
  List launch;          // a Launch
  u64 heap_peak = 0;    // in bytes
  u64 peak_number = 0;  // see bytes_at_peak()
  u64 last_seen = 0;    // the time of the recorder's last sample
};

// How a transfer arrives at its target.
enum class Arrival : u8 {
  entry,    // the destination is the copy of the target
  resumed,  // the destination is in the copy, and is counted there: a return point or a landing pad
  foreign,  // the destination is the target, and this run does not count the arrival
};

struct Target {
  u32 code : 28 = 0;              // an index into the process's list
  bool has_link : 1 = false;      // Slot::step is the offset of a FrameLink instead
  bool is_elsewhere : 1 = false;  // the code there needs a return address in the copy
  Arrival arrival : 2 = Arrival::foreign;
};

// Set in a key whose module was unloaded, so that it matches no more. The rest of the key is then an offset into that
// module, which may come back at another address.
constexpr u64 kStaleKey = u64{1} << 63;
// Set in a key of Window::interruptions that counts the faults in the first instruction of the function there.
constexpr u64 kFaultOnEntry = u64{1} << 62;

// One target of an indirect branch.
struct Slot {
  u64 key;  // the address that the program branches to
  u64 destination;
  u64 count;
  i32 step;  // instructions to charge on the way
  Target target;
};
static_assert(sizeof(Slot) == TALLY_SLOT_SIZE && offsetof(Slot, step) == TALLY_SLOT_STEP);

// An indirect branch. Its first target is here, and the others are in a hash table.
struct Site {
  u64 key;
  u64 destination;
  u64 count;
  u32 table;  // the first slot, with the hash's shift in the low five bits
  Target target;
};
static_assert(sizeof(Site) == TALLY_SLOT_SIZE && offsetof(Site, table) == TALLY_SITE_TABLE);

// Comes before a table's slots. A table grows by being followed by a larger one; counts never move.
struct alignas(TALLY_SLOT_SIZE) TableHeader {
  u32 previous;  // its first slot, or 0
  u32 slots;
  u32 used;
};

struct UsedSite {
  u32 site;
  u32 previous;
};

struct ThreadRecord {
  u32 previous;
  u32 tid;
  u32 root;
  u32 open_node;  // 0 while the thread has the window
  char name[16];
};

// How the runtime's C++ is kept safe from signal handlers. With neither bit, signals that come meanwhile are put off.
enum EntryMode : u8 { kBlocksSignals = TALLY_ENTRY_BLOCKS_SIGNALS, kKeepsStack = TALLY_ENTRY_KEEPS_STACK };

// In place of a system call's number: the thread has not started, has ended, or counts in another window now.
constexpr u32 kNotRunning = TALLY_IN_SYSCALL - 1;

struct Window {
  static constexpr u64 kMagic = 0x4e4957594c4c4154;
  // The recorder sets this in hooks_after, to keep the thread at the end of its next system call for a moment.
  static constexpr u8 kHold = 2;

  u32 node;     // the innermost open frame
  u32 syscall;  // 0 while the thread runs the program's code, in which case its counts may not agree with each other
  u64 clock;    // the instructions run, where the code keeps a clock
  u64 request;  // these four are for the runtime: the Registers of the request that it is serving, or 0
  u64 stack;
  u64 thread;
  u64 owner;  // FS; 0 makes the next check fail, for something that is pending
  u64 trace_head;
  u8 entry_mode;
  bool is_loading;    // files that musl's loader opens now are libraries
  bool has_switched;  // code that is not rewritten was asked to switch stacks
  u8 tracing;
  alignas(64) u64 trace_tail;
  alignas(64) u8 hooks_before[256];  // the system calls that the runtime must see, by the low byte of their numbers
  u8 hooks_after[256];

  u64 magic;
  u32 tid;
  u32 last_site;    // a UsedSite
  u32 last_thread;  // a ThreadRecord
  u32 nodes;
  u32 lost_frames;  // calls that found no room for a node, and returns into frames that were not on record
  u32 is_full;      // the thread has moved on to another window, and the reader may take this one
  // Keyed by where a signal took control away. A negative count is control that came there by no edge.
  Site interruptions;
  Site links;    // the FrameLinks to functions' entries, keyed by their site and frame
  Slot scratch;  // for the runtime; its count means nothing
  u32 accounts;
  u32 part;           // a PartRecord; 0 outside all regions
  u32 thread_number;  // from 1; that of a thread which has ended is used again
  ThreadTimes times;
};
#define TALLY_CHECK_OFFSET(field, offset) static_assert(TALLY_WINDOW_HEADER + offsetof(Window, field) == (offset))
TALLY_CHECK_OFFSET(syscall, TALLY_WINDOW_SYSCALL);
TALLY_CHECK_OFFSET(clock, TALLY_WINDOW_CLOCK);
TALLY_CHECK_OFFSET(request, TALLY_WINDOW_REQUEST);
TALLY_CHECK_OFFSET(stack, TALLY_WINDOW_STACK);
TALLY_CHECK_OFFSET(thread, TALLY_WINDOW_THREAD);
TALLY_CHECK_OFFSET(owner, TALLY_WINDOW_OWNER);
TALLY_CHECK_OFFSET(trace_head, TALLY_WINDOW_TRACE_HEAD);
TALLY_CHECK_OFFSET(entry_mode, TALLY_WINDOW_ENTRY_MODE);
TALLY_CHECK_OFFSET(is_loading, TALLY_WINDOW_LOADING);
TALLY_CHECK_OFFSET(has_switched, TALLY_WINDOW_SWITCHED);
TALLY_CHECK_OFFSET(tracing, TALLY_WINDOW_TRACING);
TALLY_CHECK_OFFSET(trace_tail, TALLY_WINDOW_TRACE_TAIL);
TALLY_CHECK_OFFSET(hooks_before, TALLY_WINDOW_HOOKS_BEFORE);
TALLY_CHECK_OFFSET(hooks_after, TALLY_WINDOW_HOOKS_AFTER);
#undef TALLY_CHECK_OFFSET
static_assert(TALLY_WINDOW_HEADER + sizeof(Window) <= TALLY_PARENT_GUESSES);

constexpr u32 kInterruptionsSite = TALLY_WINDOW_HEADER + offsetof(Window, interruptions);

}  // namespace tally::abi
