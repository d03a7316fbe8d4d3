// The guest's code, as the plugin sees it. All CPUs share these, and none is ever freed.
#pragma once

#include <optional>
#include <vector>

#include "qemu/decode/look_ahead.h"
#include "qemu/follow/transfer_cache.h"

namespace tally::guest {

struct Location;

struct Function {
  u32 index;  // in Counters::functions
  u32 image;
  bool has_symbol;  // without one, only its first instruction is known to be in it
  bool is_stub;     // a PLT entry or a linker's veneer, whose frame gives way to its target

  bool may_hold(const Location& location) const;
};

// An address that control reaches. QEMU may make blocks of several lengths there.
struct Location {
  u64 address = 0;  // at run time
  ImageAddress in_image;
  u32 index = 0;
  const Function* function = nullptr;  // the frame that this code is in, if that is known
  bool is_entry = false;               // the first instruction of `function`
  bool is_in_stub = false;
  bool is_vector = false;     // traps or signals lead here
  u32 vector_number = kNone;  // its place in a table of vectors, if it has just one
  u32 entry_edge = kNone;     // counts the traps and tasks that start here
  bool has_started_task = false;
  bool has_diverted_task = false;
  bool may_fork = false;  // it starts a function of firmware whose name says so
  bool starts_counting = false;
  bool ends_run = false;
  std::optional<CodeAhead> ahead;  // filled in when it is first needed

  bool may_start_function() const { return is_entry || function == nullptr; }
};

inline bool Function::may_hold(const Location& location) const {
  if (location.function != nullptr) return location.function == this;
  return !has_symbol && image == location.in_image.image && is_stub == location.is_in_stub;
}

// What a block does to the stack pointer, in bytes from its value at the start.
struct StackEffect {
  StackWrite write = StackWrite::fixed;  // the least predictable of its instructions' writes
  i32 change = 0;                        // the sum of the fixed changes
  i32 change_if_taken = 0;               // of a last instruction such as `popeq {r4, pc}`
  i32 before_write = 0;                  // the sum of those before the first write that is not fixed
  i32 lowest = 0;                        // among those
};

struct alignas(64) Block {
  // Where the block runs on into another function.
  struct Crossing {
    u32 instruction;
    Location* location;
    u32 edge;
  };

  TransferCache entrances;

  Location* location = nullptr;
  BlockRow* row = nullptr;
  u32 index = 0;  // of `row`
  u32 size = 0;
  u64 whole_progress = 0;  // once it has run to its end
  InstructionSet set{};

  Instruction last;  // where the block is empty, one of no length at its address
  StackEffect stack;
  u32 return_edge = kNone;                // counts how often its call has returned
  const Location* last_target = nullptr;  // where it last went without the transfer cache,
  u32 last_edge = kNone;                  // and by which edge
  bool follows_call = false;              // the instruction before it is known to be one
  bool restores_task = false;
  bool is_cacheable = false;  // it does nothing that the plugin must look at each time
  bool is_cut_short = false;  // by a page edge or a timer, and so not because its last instruction is illegal
  std::optional<CodeAhead> after_call;
  std::vector<Crossing> crossings;
  std::vector<Instruction> instructions;
  std::vector<Block*> prefixes;

  ImageAddress in_image(u64 address) const {
    return {location->in_image.image, location->in_image.address + (address - location->address)};
  }
  // The change of the stack pointer if control goes on to `next`, as far as it is fixed.
  i32 stack_change(u64 next) const { return stack.change + (next == last.end() ? 0 : stack.change_if_taken); }
  // Whether the last instruction can lead to `next`, with no trap.
  bool can_reach(u64 next) const {
    return last.falls_through_to(next) || last.indirect || (last.row.branches && last.target == next);
  }
};

}  // namespace tally::guest
