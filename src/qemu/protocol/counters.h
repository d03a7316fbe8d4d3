// What the QEMU plugin counts. Each process of the guest has one of these, in a sparse file that both the plugin and
// tally map. The plugin only counts. tally can make a profile from the file at any time, even after QEMU has crashed.
#pragma once

#include <atomic>
#include <climits>
#include <span>
#include <string_view>

#include "base/support/file.h"
#include "profile/model/timeline.h"

namespace tally::guest {

constexpr u32 kNone = ~u32{0};

// Rows are only ever appended, and each is complete before `size` includes it.
template <typename Row, u32 kCapacity>
struct Table {
  std::atomic<u32> size;
  Row rows[kCapacity];

  std::span<Row> used() { return {rows, size.load(std::memory_order_acquire)}; }
  u32 index_of(const Row& row) const { return static_cast<u32>(&row - rows); }
};

// A file of guest code. The first row stands for all code that is in no file.
struct ImageRow {
  char path[PATH_MAX];
  u64 matching;          // bytes of translated code that are this file's
  u64 differing;         // bytes that ran in place of this file's read-only code
  u64 first_difference;  // the address of the first block that differed
};

// An address as its image numbers it, which may not be where the code runs.
struct ImageAddress {
  u32 image = kNone;
  u64 address = 0;

  bool operator==(const ImageAddress&) const = default;
};

// The first row of Counters::functions stands for frames that the plugin had no room for.
constexpr u32 kLostFunction = 0;

// What it takes to tell from a block's progress (see below) whether this instruction has run.
struct InstructionRow {
  u8 length;
  u8 accesses;  // the fewest memory accesses that it makes, if it makes any
  bool may_skip_accesses : 1;
  bool may_stop : 1;   // control can leave the block here, by a fault or a device access
  bool waits : 1;      // it completes and then leaves the block, to sleep
  bool undefined : 1;  // it never completes
  bool branches : 1;
};

struct BlockRow {
  u64 count;  // without the runs that are counted as transfers
  ImageAddress start;
  u32 first_instruction;
  u32 instructions;
  void* block;  // the plugin's Block
};

struct EdgeRow {
  u64 count;          // without the uses that are counted as transfers
  ImageAddress from;  // has no image where a trap or the start of a task leads to `to`
  ImageAddress to;
  EdgeKind kind;
  bool indirect;
};

// A run of a block together with the edge that it leaves by, so that one addition counts both.
struct TransferRow {
  u32 block;
  u32 edge;
};

// A node of a calling-context tree.
struct NodeRow {
  u64 self;
  u64 calls;
  u32 parent;  // an earlier row, or kNone
  u32 function;
  u32 context;
  u32 site : 29;          // an edge that starts at the instruction that called or jumped here, or kNoSite
  u32 by_pointer : 1;     // that instruction was an indirect one
  u32 earlier_calls : 2;  // before counting began; 3 stands for any more
};

constexpr u32 kNoSite = (1 << 29) - 1;

// What a context did besides running instructions. All of it starts again from zero at --from.
struct ContextFigures {
  u64 started;  // runs of an interrupt handler; the next four fields cover those that have finished
  u64 finished;
  u64 total;
  u64 least;
  u64 greatest;
  u64 switches;
  u64 migrations;
  u64 sleeps;
  u64 sleep_ns;
  u64 longest_masked;  // in instructions
  ImageAddress masked_at;
  u64 faults;
  ImageAddress last_fault;
};

// A thread, task, fiber or interrupt: anything with a row in `report --by thread`.
struct ContextRow {
  ThreadKind kind;
  u32 function;  // the one that names it, or kNone
  u64 id;
  u32 cpu;                // the one that it last ran on
  char cause[28];         // of an interrupt, in words, where the CPU has a name for it
  u32 open_node = kNone;  // the innermost frame, while it is suspended
  u64 stack_bytes;
  ContextFigures figures;
};

// A track of the timeline. An interrupt has one for each of its runs that are open at the same time.
struct TrackRow {
  u32 context;
  u32 ordinal;
};

// A CPU of a system, or a thread of a program.
struct alignas(64) CpuRow {
  u64 clock;                  // the instructions of all blocks before the one that is running
  u64 progress;               // of the running block, or kNoBlock; see also Status::shared_progress
  std::atomic<u64> check_at;  // the clock at which the CPU next looks at its limit and at Status::pause
  u32 node;
  u64 attributed_until;  // instructions after this clock belong to `node`, and are not yet in its `self`
  u64 time_offset;       // added to the clock in the timeline
  u32 track;
  std::atomic<bool> is_still;  // paused, asleep or in a system call, and so not in the middle of an update
  bool has_progress;           // false if a block is taken to complete as soon as it starts
  u32 masked_context = kNone;  // the one that masked interrupts, while they are masked
  u32 masked_node;
  u64 masked_since;
  ImageAddress masked_at;
};

struct TrackEvent {
  u32 track;
  Event event;
};

struct EventRing {
  static constexpr u64 kSize = 1 << 19;

  alignas(64) std::atomic<u64> written;
  alignas(64) std::atomic<u64> read;
  TrackEvent events[kSize];
};

// The things that can make a profile fall short. The plugin counts how often each has happened.
enum Problem : u8 {
  kUnknownTransfer,  // control went somewhere that fits no call, return, trap or switch
  kRestartedTask,    // a task began on a stack where very many have begun before
  kUnknownFault,     // an instruction may have faulted, and QEMU does not say
  kTooManyFrames,
  kTooManyContexts,
  kProblems,
};

struct Status {
  // Written by the plugin.
  char failure[1024];
  std::atomic<bool> failed;
  std::atomic<bool> ended;
  std::atomic<bool> reached_limit;  // --instruction-limit or --until
  bool is_counting;                 // false until --from is reached
  bool is_user_mode;
  bool is_child;    // of a fork
  bool has_exited;  // in order, rather than by a signal
  u8 exit_status;
  bool knows_sleep_time;
  Architecture architecture;
  i32 process;
  i32 parent;                  // 0 for the process that tally started
  char replaced_by[PATH_MAX];  // the program that the guest has called exec on
  u64 problems[kProblems];
  ImageAddress first_unknown_transfer;  // where it went
  u32 count_banks;                      // how many rows of Counters::transfer_counts have been used

  // Before QEMU 9.0, all CPUs add their progress to one word. It belongs to the CPU that ran last, if to any.
  alignas(64) u64 shared_progress;
  u32 progress_owner;

  // Written by tally.
  alignas(64) std::atomic<bool> pause;  // CPUs wait at their next block
  std::atomic<bool> events_unwanted;
};

constexpr u32 kMaxNodes = 1 << 24;
constexpr u32 kMaxContexts = 1 << 21;
constexpr u32 kMaxTransfers = 1 << 21;
constexpr u32 kCountBanks = 96;

struct Counters {
  Status status;
  Table<ImageRow, 1 << 12> images;
  Table<ImageAddress, 1 << 22> functions;
  Table<InstructionRow, 1 << 26> instructions;
  Table<BlockRow, 1 << 22> blocks;
  Table<EdgeRow, 1 << 23> edges;
  Table<TransferRow, kMaxTransfers> transfers;
  Table<NodeRow, kMaxNodes + kMaxContexts> nodes;  // past kMaxNodes, each tree gains one node for its lost frames
  Table<ContextRow, kMaxContexts> contexts;
  Table<TrackRow, 1 << 21> tracks;
  Table<CpuRow, 1 << 20> cpus;
  EventRing ring;
  // CPUs that run at the same time count in different banks, so that they need no atomic additions.
  u64 transfer_counts[kCountBanks][kMaxTransfers];
};

// A block's "progress" is one word that says which block is running and how far it has got. It starts at
// first_progress(). QEMU adds 1 after each instruction that may stop, except the last, and kAccess for each memory
// access of the last. Before a device access, QEMU stops the block and replays that instruction in a block of its own,
// which reports nothing but its accesses. So the accesses also tell a replay from a fault.
constexpr u64 kAccess = 1 << 10;
constexpr u64 kNoBlock = 1;
constexpr u64 first_progress(u32 block) { return (u64{block} + 1) << 32; }
constexpr u32 block_of(u64 progress) { return static_cast<u32>(progress >> 32) - 1; }  // or kNone
constexpr u32 accesses_of(u64 progress) { return static_cast<u32>(progress) / kAccess; }

// How many of a block's instructions are known to have completed.
u32 instructions_run(std::span<const InstructionRow> instructions, u64 progress);

// Where a CPU's present stretch with masked interrupts began, now that it has come to the frame `last_node`.
//
// The instruction that masks them is mostly in a helper such as enter_critical(), and says little. So this is the call
// that led there, in the innermost function that has stayed open all the while.
ImageAddress start_of_masked_stretch(const Counters& counters, const CpuRow& cpu, u32 last_node);

// A file of counters gets this suffix once it can be read.
constexpr std::string_view kCountersSuffix = ".counters";

// Maps a file of counters, at `address` if that is given.
Counters* map_counters(const Descriptor& file, Counters* address = nullptr);

}  // namespace tally::guest
