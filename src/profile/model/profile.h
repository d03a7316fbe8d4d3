// The data model of a profile. Recorders fill it, and everything else reads it. It depends on no CPU and no kernel.
//
// A profile has two kinds of counts. Each module has flat counts: how often each block ran and each branch was taken.
// With stacks, each thread also has a calling-context tree, with one node for each call path.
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

// `thumb` is Cortex-M. `arm` is 32-bit Cortex-A or Cortex-R, whose code is a mix of A32 and Thumb.
enum class Architecture : u8 { unknown, x86_64, thumb, aarch64, riscv32, riscv64, llvm_ir, arm };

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

enum class MetricKind : u8 {
  exact,
  sampled,   // estimated from `Metric::samples` readings
  modelled,  // exact for a model of the machine
};

// Something that was measured beside instructions and calls, which every profile has.
struct Metric {
  std::string name;  // as the command line has it: "cpu_ns", "allocations"
  std::string unit;  // "nanoseconds", "bytes" or "count"
  MetricKind kind = MetricKind::exact;
  bool is_peak = false;          // a sum takes the values of the input with the largest total, rather than adding
  bool is_per_function = false;  // a module's values lie at the starts of functions, not at single instructions
  u64 samples = 0;
  u64 runs_without = 0;  // how many of the runs in a sum did not record it

  bool operator==(const Metric&) const = default;
};

// Values of one metric. A metric may have several series, and its value at a place is their sum.
struct Series {
  struct Row {
    u64 place = 0;  // in a module, an address; in a thread, a node of its stacks, without what that node called
    u64 value = 0;

    bool operator==(const Row&) const = default;
  };

  std::string metric;
  std::string system_call;  // the one that these values are of, such as "write"; else empty
  std::vector<Row> rows;    // by place; none is zero

  bool operator==(const Series&) const = default;
};

// A module with a build id is identified by that and its code hash, since some build systems give different code one
// id. Any other is identified by its content hash, and by its path only if it has none ("[vdso]", "[jit]").
struct Module {
  std::string path;          // the real path of the original file
  std::string build_id;      // hex
  std::string content_hash;  // content_hash() of the whole file
  Architecture architecture = Architecture::unknown;
  bool is_program = false;  // the recorded command's own program

  std::vector<Function> functions;       // by address
  std::vector<Block> blocks;             // by address, then by number of instructions
  std::vector<u8> instruction_lengths;   // in bytes, block after block
  std::vector<Edge> edges;               // by from, to_module, to, kind, indirect
  std::vector<Attribute> attributes;     // sorted
  std::vector<Series> series;            // by metric and system call; uncounted code can have some too
  std::vector<std::string> other_paths;  // a sorted set: the links that it was run or loaded by
  std::string code_hash;                 // elf::code_hash(), which stripping does not change; version 1 files have none

  std::span<const u8> lengths_of(const Block& block) const {
    return std::span(instruction_lengths).subspan(block.first_length, block.instructions);
  }

  void add_block(u64 address, u64 count, std::span<const u8> lengths) {
    blocks.push_back({address, count, static_cast<u32>(instruction_lengths.size()), static_cast<u32>(lengths.size())});
    instruction_lengths.insert(instruction_lengths.end(), lengths.begin(), lengths.end());
  }

  bool operator==(const Module&) const = default;
};

// A function on a stack. With kNoModule, it is one of the three placeholders below.
struct Frame {
  ModuleId module = kNoModule;
  u64 address = 0;  // of a listed function

  auto operator<=>(const Frame&) const = default;
};

// Frames that the recorder could not keep. Any function may be among them, so no inclusive count is exact.
constexpr Frame kLostFrames{kNoModule, 0};
// What fold_stacks() leaves in place of light subtrees, and in the middle of a deep stack. See Thread::folded.
constexpr Frame kFoldedCalls{kNoModule, 1};
constexpr Frame kFoldedMiddle{kNoModule, 2};

constexpr u32 kNoNode = ~u32{0};

// A node of a calling-context tree. A tail call keeps its caller's frame, `f.cold` is the frame `f`, and a signal or
// interrupt handler is a root. Siblings differ in their frame or in their call site.
struct StackNode {
  Frame frame;
  u32 parent = kNoNode;  // an earlier node of the same thread, or kNoNode for a root
  u64 calls = 0;
  u64 self = 0;  // instructions run in this frame itself
  u64 site = 0;  // the instruction in the parent's module that called or jumped here; 0 if that is not known

  bool operator==(const StackNode&) const = default;
};

enum class ThreadKind : u8 { thread, fiber, task, interrupt };

// How often an interrupt handler or a region ran, and the instructions of its cheapest and costliest run. Those two are
// 0 if they are not known, as in the difference of two snapshots.
struct Activations {
  u64 count = 0;
  u64 least = 0;
  u64 greatest = 0;

  bool operator==(const Activations&) const = default;
};

// What folding took out of a thread's tree. Added to what the tree still shows, it gives the true totals.
struct FoldedTotal {
  Frame caller;  // with kNoModule, the row is the total of `callee` under all its callers
  Frame callee;
  u64 calls = 0;
  u64 inclusive = 0;  // instructions
  u64 self = 0;

  bool operator==(const FoldedTotal&) const = default;
};

// A number that only some kinds of thread have, such as a task's "switches" or "stack_bytes".
struct Figure {
  std::string name;
  u64 value = 0;
  bool is_greatest = false;  // a sum keeps the greatest value, with its place, rather than adding
  Frame place;               // an instruction that goes with the value, if any

  bool operator==(const Figure&) const = default;
};

// Anything with stacks of its own. Identified by process, id, kind, name and program.
struct Thread {
  u64 process = 0;
  u64 id = 0;
  ThreadKind kind = ThreadKind::thread;
  std::string name;
  std::vector<StackNode> stacks;  // over all threads, `self` sums to the profile's instruction total
  u32 open_node = kNoNode;        // the innermost frame that was open at the end
  Activations activations;
  std::string program;              // the name of the program that its process was running
  std::vector<Series> series;       // by metric and system call
  std::vector<FoldedTotal> folded;  // by caller and callee
  std::vector<Figure> figures;      // by name

  bool operator==(const Thread&) const = default;
};

// A track of a timeline. timeline.h reads and writes its events.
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

// The ways in which a profile can fall short. `Gap::count` says how often, or how many. query.h says which counts each
// kind makes inexact.
enum class GapKind : u8 {
  uncounted_code,     // control went to code that was not counted: generated code, the vDSO, a module left out
  missing_entries,    // uncounted code may have entered the function at `address` unseen
  cut_off,            // threads were stopped while running; each leaves an error of at most 1 in one function's counts
  saturated,          // a sum reached the largest 64-bit count
  unexplained,        // a transfer fitted no rule, or the counters contradict each other
  uncounted_process,  // the program in `detail` ran natively
  still_running,      // processes had not ended when the profile was written
  stacks_folded,      // stacks passed a limit; see fold.h
  trace_cut,          // the timeline passed its size limit, or leaves out short slices
  stacks_lost,        // frames are missing or misplaced, so inclusive counts are not exact; flat counts are
  old_stacks,         // `count` runs are from a release in which a tail call replaced its caller's frame
  missing_input,      // a sum was made without the input in `detail`
  own_fault,          // tally failed on `module`, which therefore ran uncounted
  functions_only,     // a part was chosen by its stacks: each function is one block, whose count is its instructions
  uncounted_outside,  // `module` ran uncounted, but not in the threads or regions that were chosen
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

// One program that one process ran. A process that calls exec has a row for each of its programs.
struct Process {
  u64 id = 0;
  u64 parent = 0;  // 0 for the recorded command
  u64 order = 0;   // counts up as the programs of a recording start
  std::string name;
  std::vector<std::string> command;  // empty unless arguments were kept
  std::string exit;  // a status such as "0", or a signal such as "SIGKILL"; empty after an exec, or if not known
  u64 instructions = 0;

  auto operator<=>(const Process&) const = default;
};

// Which recording a profile holds, and how much of it. A snapshot holds all that came before it, so two different
// snapshots of one recording must not be summed; subtracting the earlier gives the time between them.
struct Run {
  std::string id;    // random, in hex
  u64 snapshot = 0;  // counts up as the recording writes profiles
  u64 since = 0;     // the snapshot at which counting last began from zero; 0 for the start
  std::string exit;  // how the command ended, as in Process; empty if it had not, or if that is not known

  auto operator<=>(const Run&) const = default;
};

// A named stretch of a thread's run. Its cost includes that of the regions inside it.
struct Region {
  std::string name;
  Activations activations;

  bool operator==(const Region&) const = default;
};

struct RegionPart;

struct Profile {
  std::vector<std::vector<std::string>> commands;  // a sorted set; more than one after a merge
  std::vector<Label> labels;                       // a sorted set; a merge can give a key several values
  u64 runs = 1;                                    // how many recordings are summed here
  std::vector<Module> modules;                     // by identity
  std::vector<Thread> threads;                     // empty unless stacks were recorded
  Timeline timeline;
  std::vector<Gap> gaps;        // every way in which the counts fall short
  std::vector<Metric> metrics;  // by name
  std::vector<Process> processes;
  std::vector<Run> recordings;           // sorted; version 1 files have none
  std::vector<Region> regions;           // by name
  std::vector<RegionPart> region_parts;  // by their names

  bool operator==(const Profile&) const;
};

// What ran while exactly these regions were open. It is in the whole profile's counts too.
struct RegionPart {
  std::vector<std::string> regions;  // a sorted set
  Profile counts;                    // only its modules, threads and metrics are used; it has module ids of its own

  bool operator==(const RegionPart&) const = default;
};

inline bool Profile::operator==(const Profile&) const = default;

}  // namespace tally
