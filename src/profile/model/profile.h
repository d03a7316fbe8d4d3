// The one model in the middle: recorders fill it, and everything else reads it. It knows no CPU and no kernel.
//
// Addresses are link-time addresses of the original file, as `nm` prints them (with no Thumb bit).
// Only what ran is listed. A recorder appends rows in any order, repeats allowed, and then calls normalize().
#pragma once

#include <compare>
#include <span>
#include <string>
#include <vector>

#include "base/support/integers.h"

namespace tally {

// An index into Profile::modules.
using ModuleId = u32;
constexpr ModuleId kNoModule = ~ModuleId{0};

enum class Architecture : u8 { unknown, x86_64, thumb, aarch64, riscv32, riscv64, llvm_ir };

// Code belongs to the nearest listed function at or before it. Split-off parts (`f.cold`) are functions of their own.
struct Function {
  u64 address = 0;
  u64 size = 0;        // 0 if unknown
  std::string symbol;  // raw; empty if there is none
  u64 calls = 0;       // entries by call, signal or trap, or by a jump, return or fall-through from another function

  bool operator==(const Function&) const = default;
};

// Consecutive instructions of one function that ran `count` times, first to last. Blocks may overlap, as when one is
// entered in the middle or left by a fault: an instruction's count is the sum over the blocks that hold it.
struct Block {
  u64 address = 0;
  u64 count = 0;
  u32 first_length = 0;  // an index into Module::instruction_lengths
  u32 instructions = 0;

  bool operator==(const Block&) const = default;
};

enum class EdgeKind : u8 {
  jump,          // a taken jump, tail calls included
  call,          // a call
  fall_through,  // on to the next instruction from the end of a block: a branch not taken, or a call that returned
};

// Ordinary returns have no edges.
struct Edge {
  u64 from = 0;  // the address of the instruction that control leaves
  u64 to = 0;
  u64 count = 0;
  ModuleId to_module = kNoModule;  // always a listed module; code of no file has one such as "[jit]"
  EdgeKind kind = EdgeKind::jump;
  bool indirect = false;

  bool operator==(const Edge&) const = default;
};

// A named fact that only one kind of recorder has, such as the graph hash or the source line of an IR block.
struct Attribute {
  u64 address = 0;
  std::string key;
  std::string value;

  auto operator<=>(const Attribute&) const = default;
};

// Identified by its build id, else by its content hash, and by its path only if it has neither ("[vdso]", "[jit]").
struct Module {
  std::string path;          // the real path of the original file
  std::string build_id;      // hex
  std::string content_hash;  // content_hash() of the whole file
  Architecture architecture = Architecture::unknown;
  bool is_program = false;  // the recorded command's own program

  std::vector<Function> functions;      // by address
  std::vector<Block> blocks;            // by address, then by number of instructions
  std::vector<u8> instruction_lengths;  // in bytes, block after block
  std::vector<Edge> edges;              // by from, to_module, to, kind, indirect
  std::vector<Attribute> attributes;    // sorted

  std::span<const u8> lengths_of(const Block& block) const {
    return std::span(instruction_lengths).subspan(block.first_length, block.instructions);
  }

  void add_block(u64 address, u64 count, std::span<const u8> lengths) {
    blocks.push_back({address, count, static_cast<u32>(instruction_lengths.size()), static_cast<u32>(lengths.size())});
    instruction_lengths.insert(instruction_lengths.end(), lengths.begin(), lengths.end());
  }

  bool operator==(const Module&) const = default;
};

// A function on a stack. With kNoModule, it stands for frames that were folded away at a limit.
struct Frame {
  ModuleId module = kNoModule;
  u64 address = 0;  // of a listed function

  auto operator<=>(const Frame&) const = default;
};

constexpr u32 kNoNode = ~u32{0};

// A node of a calling-context tree. A tail call replaces its caller's frame, `f.cold` is the frame `f`, and a signal
// or interrupt handler is a root.
struct StackNode {
  Frame frame;
  u32 parent = kNoNode;  // an earlier node of the same thread, or kNoNode for a root
  u64 calls = 0;
  u64 self = 0;  // instructions run in this frame itself

  bool operator==(const StackNode&) const = default;
};

enum class ThreadKind : u8 { thread, fiber, task, interrupt };

// What the runs of an interrupt handler cost, in instructions. Their sum is the weight of the thread's stacks.
struct Activations {
  u64 count = 0;
  u64 least = 0;
  u64 greatest = 0;

  bool operator==(const Activations&) const = default;
};

// Anything with stacks of its own. Identified by process, id, kind and name.
struct Thread {
  u64 process = 0;
  u64 id = 0;
  ThreadKind kind = ThreadKind::thread;
  std::string name;
  std::vector<StackNode> stacks;  // over all threads, `self` sums to the profile's instruction total
  u32 open_node = kNoNode;        // the innermost frame that was open at the end
  Activations activations;

  bool operator==(const Thread&) const = default;
};

// A track of a timeline. profile/timeline.h reads and writes its events.
struct Track {
  u64 process = 0;
  u64 id = 0;
  ThreadKind kind = ThreadKind::thread;
  std::string name;
  std::vector<std::vector<u8>> chunks;  // compressed events, in order

  bool operator==(const Track&) const = default;
};

// What `record --trace` keeps; it has no tracks otherwise.
struct Timeline {
  std::vector<Frame> frames;  // events name frames by their index here
  std::vector<Track> tracks;
  u64 instructions_per_second = 0;  // 0 means one a nanosecond

  bool operator==(const Timeline&) const = default;
};

// The ways in which a profile can fall short. `Gap::count` says how often, or how many.
enum class GapKind : u8 {
  // These make the counts of `module` inexact, or those of every module if it is kNoModule.
  uncounted_code,   // control went to code that was not counted: generated code, the vDSO, a module left out
  missing_entries,  // uncounted code may have entered the function at `address` unseen
  cut_off,          // threads were stopped while running; each leaves an error of at most 1 in one function's counts
  saturated,        // a sum reached the largest 64-bit count
  unexplained,      // a transfer fitted no rule, or the counters contradict each other
  // These leave the listed counts exact.
  uncounted_process,  // the program in `detail` ran natively
  still_running,      // processes had not ended when the profile was written
  stacks_folded,      // stacks passed a limit; the totals hold
  trace_cut,          // the timeline passed its size limit, or leaves out short slices
};

struct Gap {
  GapKind kind = GapKind::uncounted_code;
  ModuleId module = kNoModule;
  u64 address = 0;     // 0 for the whole module
  std::string detail;  // the cause, in words for the user
  u64 count = 0;

  auto operator<=>(const Gap&) const = default;
};

struct Label {
  std::string key;
  std::string value;

  auto operator<=>(const Label&) const = default;
};

struct Profile {
  std::vector<std::vector<std::string>> commands;  // a sorted set; more than one after a merge
  std::vector<Label> labels;                       // a sorted set; a merge can give a key several values
  u64 runs = 1;                                    // how many recordings are summed here
  std::vector<Module> modules;                     // by identity
  std::vector<Thread> threads;                     // empty unless stacks were recorded
  Timeline timeline;
  std::vector<Gap> gaps;  // the completeness record

  bool operator==(const Profile&) const = default;
};

}  // namespace tally
