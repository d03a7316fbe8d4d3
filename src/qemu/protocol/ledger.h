// What the QEMU plugin counts, in a sparse file that it and tally both map. The plugin only counts; tally makes a
// profile from the ledger whenever it likes, also after QEMU has crashed or been killed. Each process has its own.
#pragma once

#include <atomic>
#include <climits>
#include <span>
#include <string>

#include "base/support/file.h"
#include "profile/model/timeline.h"

namespace tally::guest {

constexpr u32 kNone = ~u32{0};

// Rows are only ever appended, and are whole before `size` covers them.
template <typename Row, u32 kCapacity>
struct Table {
  std::atomic<u32> size;
  Row rows[kCapacity];

  std::span<Row> used() { return {rows, size.load(std::memory_order_acquire)}; }
  u32 index_of(const Row& row) const { return static_cast<u32>(&row - rows); }
};

// The first image stands for all code that is in no file. Addresses in other rows use their image's own numbering.
struct ImageRow {
  char path[PATH_MAX];
  u64 matching;          // bytes of translated code that are this file's
  u64 differing;         // those that ran in place of this file's read-only code
  u64 first_difference;  // the address of the first block of those
};

// The first function stands for frames that were folded away.
struct FunctionRow {
  u32 image;
  u64 address;
};

// One instruction, with what is needed to tell how far its block got.
struct Step {
  u8 length;
  u8 accesses;  // the fewest memory accesses that it makes, if it makes any
  bool may_skip_accesses : 1;
  bool may_stop : 1;   // control can leave the block here
  bool waits : 1;      // and has then completed this instruction
  bool undefined : 1;  // it never completes
  bool branches : 1;
};

// A way from one block into another. Each use is one run of the block that it comes from, and of an edge.
struct Shortcut {
  u64 progress;  // at the end of the block that it comes from; 0 while the slot is free
  u64 count;
  u32 steps;  // of that block
  u32 edge;
};

struct alignas(64) BlockRow {
  u64 first_progress;
  bool is_vector;
  Shortcut shortcuts[4];  // ways in that change no stack, and so need only counting
  u64 count;              // without the runs that ended in a shortcut
  u64 address;
  u32 image;
  u32 first_step;
  u32 steps;
  void* details;  // the plugin's own
};

struct EdgeRow {
  u64 count;
  u64 from;
  u64 to;
  u32 from_image;  // kNone where a trap or the start of a task leads to `to`
  u32 to_image;
  EdgeKind kind;
  bool indirect;
};

struct NodeRow {
  u64 self;
  u64 calls;
  u32 parent;  // an earlier row, or kNone
  u32 function;
  u32 context;
};

// A thread, a task or an interrupt.
struct ContextRow {
  ThreadKind kind;
  u32 function;  // the one that names it, or kNone
  u64 id;
  u32 open_node = kNone;  // while it is suspended
  u64 started;            // runs of an interrupt; the fields below cover those that have finished
  u64 finished;
  u64 total;
  u64 least;
  u64 greatest;
};

// A track of the timeline. An interrupt has one for each of its runs that are open at the same time.
struct LaneRow {
  u32 context;
  u32 ordinal;
};

struct alignas(64) CpuRow {
  u64 clock;                  // the instructions of all blocks before the one that is running
  u64 progress;               // of that block, or kNoBlock
  std::atomic<u64> check_at;  // the clock at which the CPU next looks at its limit and at Status::hold
  u32 node;
  u64 charged_until;  // the clock up to which nodes have their weight; the rest belongs to `node`
  u32 lane;
  std::atomic<bool> resting;  // held, asleep or in a system call, and so not in the middle of any update
};

struct LaneEvent {
  u32 lane;
  Event event;
};

struct EventRing {
  static constexpr u64 kSize = 1 << 19;

  alignas(64) std::atomic<u64> written;
  alignas(64) std::atomic<u64> read;
  LaneEvent events[kSize];
};

struct Status {
  // Written by the plugin.
  char failure[1024];
  std::atomic<bool> failed;
  std::atomic<bool> ended;
  std::atomic<bool> reached_limit;
  bool is_user_mode;
  bool is_child;  // of a fork
  Architecture architecture;
  i32 process;
  char replaced_by[PATH_MAX];  // the program that the guest has called exec on
  u64 unexplained;
  u64 folded_calls;
  u64 folded_contexts;

  // Written by tally.
  std::atomic<bool> hold;      // CPUs wait at their next block
  std::atomic<bool> unwanted;  // no one reads events any more
};

constexpr u32 kMaxNodes = 1 << 24;

struct Ledger {
  Status status;
  Table<ImageRow, 1 << 12> images;
  Table<FunctionRow, 1 << 22> functions;
  Table<Step, 1 << 26> steps;
  Table<BlockRow, 1 << 22> blocks;
  Table<EdgeRow, 1 << 23> edges;
  Table<Shortcut, 1 << 23> shortcuts;   // those that are in no block
  Table<NodeRow, 3 * kMaxNodes> nodes;  // past the limit, each node and each context may still gain a folded child
  Table<ContextRow, 1 << 21> contexts;
  Table<LaneRow, 1 << 21> lanes;
  Table<CpuRow, 1 << 20> cpus;
  EventRing ring;
};

// One word says which block is running and how far it has got. It starts at first_progress(). It grows by 1 after each
// instruction that may stop, except the last, and by kAccess for each memory access of the last. QEMU stops a block
// before a device access and replays that instruction in a block of its own, which reports nothing but its accesses;
// so those also tell a replay from a fault.
constexpr u64 kAccess = 1 << 10;
constexpr u64 kNoBlock = 1;
constexpr u64 first_progress(u32 block) { return (u64{block} + 1) << 32; }
constexpr u32 block_of(u64 progress) { return static_cast<u32>(progress >> 32) - 1; }  // or kNone
constexpr u32 accesses_of(u64 progress) { return static_cast<u32>(progress) / kAccess; }

// How many of a block's instructions are known to have completed.
u32 instructions_run(std::span<const Step> steps, u64 progress);

// A ledger gets this suffix once it can be read.
constexpr std::string_view kLedgerSuffix = ".ledger";

// Maps a ledger's file, at `place` if that is given.
Ledger* map_ledger(const Descriptor& file, Ledger* place = nullptr);

}  // namespace tally::guest
