// What a rewritten module says about itself: its blocks, where their copies are, and which edges have counters.
// The runtime reads it in place to translate addresses, and the solver to turn counters into counts.
//
// All addresses are offsets from the start of the image. Nothing here needs a C++ library.
#pragma once

#include "base/support/integers.h"

namespace tally::abi {

constexpr u32 kNone = ~u32{0};

// A table that follows its header in memory.
template <typename T>
struct Array {
  u32 distance = 0;  // from this field
  u32 size = 0;

  const T* begin() const { return reinterpret_cast<const T*>(reinterpret_cast<const char*>(this) + distance); }
  const T* end() const { return begin() + size; }
  const T& operator[](u32 index) const { return begin()[index]; }

  // The number of leading rows whose `key` is at most `value`.
  template <typename Key>
  u32 count_up_to(Key key, u32 value) const {
    u32 low = 0;
    for (u32 high = size; low < high;) {
      const u32 middle = low + (high - low) / 2;
      (*this)[middle].*key <= value ? low = middle + 1 : high = middle;
    }
    return low;
  }
};

enum class Exit : u8 { fall, jump, branch, call, indirect_call, syscall, indirect_jump, table, ret, stop };

// How the copy reaches a block's successor.
enum class Link : u8 {
  none,
  local,  // an edge of the unit's flow graph
  entry,  // as a caller does
  far,    // through a site, since the target was not decoded or the block is a guess
};

// A block's counters are numbered in the order of these bits, and its table's follow.
enum BlockFlag : u8 {
  kCountsDoor = 1 << 0,  // entries through a trampoline, or from an unwinder
  kCountsEntry = 1 << 1,
  kCountsBody = 1 << 2,
  kCountsTaken = 1 << 3,
  kCountsNext = 1 << 4,
  kHasEntryEdge = 1 << 5,  // it has direct callers, and its unit does not take their counts from them
  kIsHot = 1 << 6,         // its counters lie with the others that are expected to run
  kIsEntry = 1 << 7,       // it starts a function that has a frame of its own
};

struct Block {
  u32 address = 0;
  u32 copy = 0;       // of its body
  u32 pieces = 0;     // an index into Graph::pieces
  u32 taken = kNone;  // a block; with Exit::table, an index into Graph::tables
  u32 next = kNone;
  u8 instructions = 0;
  Exit exit : 4 = Exit::fall;
  Link taken_link : 2 = Link::none;
  Link next_link : 2 = Link::none;
  u8 flags = 0;
  u8 bucket = 0;  // with stacks: where its function's nodes keep the child that it calls

  bool has(u8 any_of) const { return (flags & any_of) != 0; }
  // Sites and tables count every run, so such a body is no unknown.
  bool body_is_known() const {
    return exit == Exit::indirect_call || exit == Exit::indirect_jump || exit == Exit::table;
  }
  bool is_call() const { return exit == Exit::call || exit == Exit::indirect_call; }
  bool calls(u32 block) const { return exit == Exit::call && taken_link == Link::entry && taken == block; }
};

// The number of the block's counters that come before the one for `role`; with kHasEntryEdge, before its table's.
inline u32 counters_before(const Block& block, BlockFlag role) {
  u32 count = 0;
  for (u32 flags = block.flags & (role - 1); flags != 0; flags &= flags - 1) count++;
  return count;
}

// A body is a list of pieces. A byte below kReplaced is an instruction of that length, copied as it is. Any other is
// followed by the length of the piece in the copy.
enum Piece : u8 {
  kReplaced = 0x10,  // plus the length of the instruction that other code stands for
  kInserted = 0x20,
  kStep,     // charges instructions to the frame, or to the clock
  kCounter,  // counts the body, or the entry of a jump table that is about to be taken
};

// Where control is while the copy runs from `copy` up to the next span.
struct Span {
  enum State : u8 {
    body,
    arrived,        // about to run the block
    calling,        // called, and not yet counted as an entry
    returned,       // back from the block's call, with nothing counted since
    leaving,        // in the middle of the code that stands for the block's last instruction
    outside,        // not yet in the block, and not counted
    on_taken_edge,  // these two are between the block and a successor
    on_next_edge,
  };

  u32 copy = 0;
  u32 block : 29 = 0;
  State state : 3 = body;
};

struct Function {
  u32 address = 0;
  u32 size = 0;
  u32 name = 0;  // an index into Graph::text
  u32 first_block = 0;
  u32 unit = 0;
  u32 blocks_before = 0;  // in its unit
};

// Functions that jump into each other's bodies share one flow graph. Callers come before the units that derive from
// them.
struct Unit {
  u32 first_member = 0;  // an index into Graph::members
  u32 members = 0;
  u32 first_counter[2] = {};  // of the cold blocks, and of the hot ones
  u32 counters[2] = {};
  u32 is_derived = 0;  // the counts of direct calls to it come from the callers' solutions
};

struct Table {
  u32 first_target = 0;  // an index into Graph::table_targets
  u32 size = 0;
};

enum class SiteKind : u8 {
  call,
  jump,
  far_taken,
  far_next,
  ret,
  to_copy = 6,  // converts a return address, and transfers nothing
  tail_jump,    // as `jump`, but expected to lead to the start of a function
};

struct SiteOrigin {
  u32 block : 28 = 0;
  SiteKind kind : 3 = SiteKind::call;
  bool has_inline_slot : 1 = false;
};

// The instructions that have run, but are not yet charged, at a block's start and at its end.
struct Potential {
  i32 in = 0;
  i32 out = 0;
};

// What earlier runs saw of a block. It guides the plan, and has no part in any count.
struct BlockFrequency {
  // The rewriter gets every run scaled to this length, so that all weigh the same.
  static constexpr double kInstructionsPerRun = 1e10;

  u32 block = 0;
  float runs = 0;
  float taken = 0;
};

struct Range {
  u32 begin = 0;
  u32 end = 0;
};

enum FunctionFlag : u8 {
  kIsStub = 1 << 0,  // of a PLT
  kSwitchesStack = 1 << 1,
  kIsRegion = 1 << 2,
};

// Code that is not copied, and runs where it is.
struct LeftOut {
  enum Cause : u32 { embedded_engine, restartable_sequence, unknown_instruction };

  Range range;
  Cause cause = embedded_engine;
};

// With the cache model: one access that an instruction makes each time it runs.
struct Access {
  enum Kind : u8 { read, write, modify, conditional_branch, indirect_branch };

  u32 address = 0;
  Kind kind = read;
  u8 padding[3] = {};
};

struct Graph {
  u64 link_base = 0;
  u32 counters = 0;
  u32 path = 0;  // these three are indexes into `text`
  u32 build_id = 0;
  u32 content_hash = 0;
  Array<Block> blocks;  // by address
  Array<u8> pieces;
  Array<Span> spans;          // by copy
  Array<Function> functions;  // by address
  Array<Unit> units;
  Array<u32> members;
  Array<Table> tables;
  Array<u32> table_targets;
  Array<SiteOrigin> sites;      // the first is for returns that no call pushed, and has no block
  Array<Potential> potentials;  // one for each block, with stacks or a clock
  Array<u32> unpatched;         // functions that other code can find, and that have no trampoline
  Array<char> text;
  Array<u8> function_flags;  // one for each function
  Array<LeftOut> left_out;
  u32 code_hash = 0;       // an index into `text`
  u32 sealed_code = 0;     // where a part begins that the program may take a checksum of, and that has no trampolines
  Array<Access> accesses;  // by address

  u32 end_block(u32 function) const {
    return function + 1 < functions.size ? functions[function + 1].first_block : blocks.size;
  }
  // The copy may lie above or below the original code.
  bool is_in_copy(u64 address) const {
    return address >= spans[0].copy && (spans[0].copy > blocks[0].address || address < blocks[0].address) &&
           address <= ~u32{0};
  }
  u32 function_of(u32 block) const { return functions.count_up_to(&Function::first_block, block) - 1; }
};

}  // namespace tally::abi
