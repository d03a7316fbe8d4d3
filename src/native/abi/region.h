// The shared memory in which counts outlive their process: a memory file under `record`, and otherwise the raw profile
// that a stand-alone copy leaves. It is sparse, and is handed out in granules and never reused.
//
//   Region -> a Ledger for each process -> an Arena for each thread that ran at the same time as others
//
// A record is complete before anything points to it, since the process may be killed at any moment.
#pragma once

#include <cstddef>

#include "native/abi/module.h"

namespace tally::abi {

constexpr u64 kRegionMagic = 0x574152594c4c4154;  // "TALLYRAW"

struct Limits {
  u32 max_nodes = 0;  // for each arena
  u32 max_contexts = 0;
  u32 is_tracing = 0;
};
constexpr Limits kDefaultLimits{1'000'000, 4096, 0};
// Folded stacks get as many nodes again.
constexpr u32 kMaxNodes = 8'000'000;

struct Region {
  u64 magic = kRegionMagic;
  u32 version = TALLY_ABI_VERSION;
  u32 granules = 1;     // handed out so far
  u32 capacity = 0;     // in granules
  u32 last_ledger = 0;  // a granule
  Limits limits;
  u32 is_abandoned = 0;  // the recorder has stopped reading
  u32 lost_processes = 0;
  u32 forks_under_way = 0;      // children that have no ledger yet
  u32 unreported_programs = 0;  // started natively, without the recorder's knowing which
  u32 recent_forks[64] = {};    // pids, by their low bits
};

// Code at an address: a rewritten module, or something else that control went to.
struct Instance {
  enum Kind : u32 { unknown, counted, file, vdso, generated };

  Kind kind = unknown;
  u32 path = 0;  // an index into Ledger::text
  u64 base = 0;
  ModuleKey key{};
  u32 flags = 0;
  u32 area = 0;
  u32 area_size = 0;
  u32 sites = 0;
  u32 graph_granule = 0;  // in a raw profile, the packed graph
  u32 graph_size = 0;
};

struct Ledger {
  static constexpr u32 kGranules = 4;
  static constexpr u32 kMaxInstances = 8192;
  static constexpr u32 kTextSize = 500'000;

  u32 previous = 0;
  u32 pid = 0;         // as the process sees it
  u32 outer_pid = 0;   // as the recorder sees it; 0 if unknown
  u32 last_arena = 0;  // a granule
  u32 has_ended = 0;   // by a call of its own
  u32 has_losses = 0;  // it ran out of room, and kept some counts where nobody sees them
  u32 command = 0;     // in a raw profile: its words, each ended by a zero
  u32 command_size = 0;
  u32 instance_count = 0;
  u32 text_size = 0;
  Instance instances[kMaxInstances];  // the first is for code that fitted no other
  char text[kTextSize];
};
static_assert(sizeof(Ledger) <= u64{Ledger::kGranules} * TALLY_GRANULE);

// What a slot stands for, besides its instance.
enum class Arrival : u8 {
  entry,    // the destination is the copy of the target
  resumed,  // the destination is in the copy, and is counted there: a return point or a landing pad
  foreign,  // the destination is the target, and this run does not count the arrival
};

struct Target {
  u32 instance : 29 = 0;
  bool is_elsewhere : 1 = false;  // not in the copy that the site is in
  Arrival arrival : 2 = Arrival::foreign;
};

// Set in a key whose module was unloaded, so that it matches no more.
constexpr u64 kStaleKey = u64{1} << 63;

// Set in a key of Arena::interruptions that counts the faults in the first instruction of the function there.
constexpr u64 kFaultOnEntry = u64{1} << 62;

struct Slot {
  u64 key;
  u64 destination;
  u64 count;
  i32 clock;  // to add on the way
  Target target;
};
static_assert(sizeof(Slot) == TALLY_SLOT_SIZE && offsetof(Slot, clock) == TALLY_SLOT_CLOCK);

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

// A frame is its module's area plus the index of its function. These three are no function's.
constexpr u32 kRootFrame = 1;
constexpr u32 kFoldedFrame = 2;
constexpr u32 kSignalFrame = 3;

struct Node {
  static constexpr u32 kBuckets = TALLY_NODE_BUCKETS;

  u32 frame;
  u32 parent;
  u64 self;
  u64 calls;
  u32 anchor;  // the outer frames that stay when the rest is folded
  u16 depth;
  u16 is_folded;
  u32 children[kBuckets];  // by the frame's low bits; where several share a bucket, a hash table has them all
};
static_assert(sizeof(Node) == 64 && offsetof(Node, children) == TALLY_NODE_CHILDREN);

struct ThreadRecord {
  u32 previous;
  u32 tid;
  u32 root;
  u32 open_node;  // 0 while the thread has the arena
  char name[16];
};

// Says that the stack was `depth` bytes of frames deep, with `frame` innermost, for `elapsed` instructions.
struct TraceEvent {
  // In place of a frame. kSignalFrame is one too: the frames from `depth` on are a handler's.
  static constexpr u32 kThreadStart = 4;  // `depth` is the thread's id
  static constexpr u32 kSwitch = 5;       // `depth` is a context's number; 0 is the thread's own
  static constexpr u32 kFrameSize = TALLY_FRAME_SIZE;

  i64 elapsed;
  u32 frame;
  u32 depth;
};

// Granules of a window, and where they are in the region.
struct Extent {
  u16 first;
  u16 count;
  u32 region_granule;
};

struct Arena {
  static constexpr u32 kMaxExtents = 4096;

  i64 clock;  // instructions since the last call or return
  u32 node;
  u8 is_idle;  // the thread is known not to be running the module's code
  u64 trace_head;
  alignas(64) u64 trace_tail;
  alignas(64) u32 previous;
  u32 last_site;    // a UsedSite
  u32 last_thread;  // a ThreadRecord
  u32 nodes;
  u32 folds;           // calls that found no room for their node
  u32 summed_threads;  // threads that went on in the tree of the one before
  u32 lost_stacks;     // returns into frames that were not on record
  // Keyed by where a signal took control away. A negative count is control that came there by no edge.
  Site interruptions;
  Slot scratch;  // for the runtime; its count means nothing
  u32 extent_count;
  Extent extents[kMaxExtents];
};
static_assert(TALLY_ARENA + offsetof(Arena, node) == TALLY_ARENA_NODE);
static_assert(TALLY_ARENA + offsetof(Arena, is_idle) == TALLY_ARENA_IDLE);
static_assert(TALLY_ARENA + offsetof(Arena, trace_head) == TALLY_ARENA_TRACE_HEAD);
static_assert(TALLY_ARENA + offsetof(Arena, trace_tail) == TALLY_ARENA_TRACE_TAIL);

}  // namespace tally::abi
