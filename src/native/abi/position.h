// Translation between original addresses and addresses in the copy.
#pragma once

#include "native/abi/graph.h"

namespace tally::abi {

// A place in a block's body.
class Cursor {
 public:
  Cursor(const Graph& graph, u32 index)
      : block(index),
        original(graph.blocks[index].address),
        copy(graph.blocks[index].copy),
        remaining_(graph.blocks[index].instructions),
        piece_(&graph.pieces[graph.blocks[index].pieces]) {}

  bool at_end() const { return remaining_ == 0; }
  bool is_plain_copy() const { return *piece_ < kReplaced; }
  u8 original_length() const { return *piece_ < kInserted ? *piece_ % kReplaced : 0; }
  u8 copy_length() const { return *piece_ < kReplaced ? *piece_ : piece_[1]; }

  void advance() {
    const u8 length = original_length();
    original += length;
    copy += copy_length();
    done += length != 0 ? 1 : 0;
    remaining_ -= length != 0 ? 1 : 0;
    is_charged |= *piece_ == kStep;
    is_counted |= *piece_ >= kCounter;
    piece_ += *piece_ < kReplaced ? 1 : 2;
  }

  u32 block;
  u32 original;
  u32 copy;
  u32 done = 0;  // instructions
  bool is_counted = false;
  bool is_charged = false;

 private:
  u32 remaining_;
  const u8* piece_;
};

inline Cursor end_of_body(const Graph& graph, u32 block) {
  Cursor cursor(graph, block);
  while (!cursor.at_end()) cursor.advance();
  return cursor;
}

struct Position {
  u32 block = kNone;
  Span::State state = Span::outside;
  u32 original = 0;  // of the next instruction to run
  u32 copy = 0;
  u32 done = 0;
  bool is_counted = false;  // the body's counter lies behind
  bool is_charged = false;
  bool is_clean = false;  // between two sequences: the registers are the program's, and no count is half made

  explicit operator bool() const { return block != kNone; }
};

inline Position position_at(const Cursor& cursor, bool is_clean) {
  return {cursor.block, Span::body,        cursor.original,   cursor.copy,
          cursor.done,  cursor.is_counted, cursor.is_charged, is_clean};
}

// The copy of the instruction at `address`, before any code that was inserted for it.
inline Position find_original(const Graph& graph, u32 address) {
  // Only the nearest block can hold it, since overlapping instructions are blocks of their own.
  const u32 count = graph.blocks.count_up_to(&Block::address, address);
  if (count == 0) return {};
  for (Cursor cursor(graph, count - 1); !cursor.at_end() && cursor.original <= address; cursor.advance()) {
    if (cursor.original == address) return position_at(cursor, true);
  }
  return {};
}

// The block of the call that ends at the original `address`; kNone if no call ends there.
inline u32 find_call_before(const Graph& graph, u32 address) {
  constexpr u32 kOverlappingBlocks = 16;
  const u32 count = address == 0 ? 0 : graph.blocks.count_up_to(&Block::address, address - 1);
  for (u32 back = 1; back <= count && back <= kOverlappingBlocks; back++) {
    const u32 block = count - back;
    if (graph.blocks[block].is_call() && end_of_body(graph, block).original == address) return block;
  }
  return kNone;
}

// The block of the call that returns to `address` in the copy, or kNone. A return point may share its address with
// later blocks, where the jumps to those take no code.
inline u32 find_call_returning_to(const Graph& graph, u32 address) {
  for (u32 i = graph.spans.count_up_to(&Span::copy, address); i > 0 && graph.spans[i - 1].copy == address; i--) {
    if (graph.spans[i - 1].state == Span::returned) return graph.spans[i - 1].block;
  }
  return kNone;
}

inline Position find_copy(const Graph& graph, u32 address) {
  const u32 count = graph.spans.count_up_to(&Span::copy, address);
  if (count == 0) return {};
  const Span& span = graph.spans[count - 1];
  if (span.state == Span::body) {
    Cursor cursor(graph, span.block);
    for (Cursor next = cursor; !next.at_end() && next.copy <= address; next.advance()) cursor = next;
    // Once a jump table's entry is counted, the registers hold addresses in the copy.
    const bool is_past_table = graph.blocks[span.block].exit == Exit::table && cursor.is_counted;
    return position_at(cursor, cursor.copy == address && !is_past_table);
  }
  const bool is_before = span.state == Span::arrived || span.state == Span::calling || span.state == Span::outside;
  const Cursor cursor = is_before ? Cursor(graph, span.block) : end_of_body(graph, span.block);
  Position position = position_at(cursor, span.copy == address && span.state != Span::leaving);
  position.state = span.state;
  position.copy = address;
  if (span.state == Span::on_taken_edge) {
    // A target that was not decoded is known only to the code that goes there.
    const Block& block = graph.blocks[span.block];
    position.is_clean &= block.taken < graph.blocks.size;
    if (block.taken < graph.blocks.size) position.original = graph.blocks[block.taken].address;
  }
  return position;
}

// The original for an address in the copy.
inline u32 original_of(const Graph& graph, u32 address) {
  const u32 call = find_call_returning_to(graph, address);
  return call != kNone ? end_of_body(graph, call).original : find_copy(graph, address).original;
}

// The instructions that have run but are not yet charged at a position. The graph has potentials.
inline i64 uncharged_at(const Graph& graph, const Position& position) {
  const Potential& potential = graph.potentials[position.block];
  if (position.state == Span::leaving || position.state >= Span::on_taken_edge) return potential.out;
  if (position.state != Span::body && position.state != Span::arrived) return 0;
  if (!position.is_charged) return i64{potential.in} + position.done;
  return i64{potential.out} - graph.blocks[position.block].instructions + position.done;
}

// What the code of a block that ends in a call, a return or an indirect jump charges as it leaves.
inline i32 last_step_of(const Graph& graph, u32 block) {
  return graph.potentials[block].in + graph.blocks[block].instructions;
}

// Whether the block is one of several calls that a function makes to itself. They share one node of the call tree, or
// a recursion such as a merge sort's would double the tree at each level.
inline bool shares_node(const Graph& graph, u32 block) {
  const u32 function = graph.function_of(block);
  const u32 entry = graph.functions[function].first_block;
  if (!graph.blocks[block].calls(entry)) return false;
  for (u32 other = entry; other < graph.end_block(function); other++) {
    if (other != block && graph.blocks[other].calls(entry)) return true;
  }
  return false;
}

}  // namespace tally::abi
