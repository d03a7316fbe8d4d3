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
  u8 original_length() const { return *piece_ < kInserted ? *piece_ % kReplaced : 0; }
  u8 copy_length() const { return *piece_ < kReplaced ? *piece_ : piece_[1]; }

  void advance() {
    const u8 length = original_length();
    original += length;
    copy += copy_length();
    done += length != 0 ? 1 : 0;
    remaining_ -= length != 0 ? 1 : 0;
    is_clocked |= *piece_ == kClock || *piece_ == kCounter;
    is_counted |= *piece_ == kCounter || *piece_ == kCommit;
    piece_ += *piece_ < kReplaced ? 1 : 2;
  }

  u32 block;
  u32 original;
  u32 copy;
  u32 done = 0;  // instructions
  bool is_counted = false;
  bool is_clocked = false;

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
  bool is_clocked = false;
  bool is_clean = false;  // between two sequences: the registers are the program's, and no count is half made

  explicit operator bool() const { return block != kNone; }
};

inline Position position_at(const Cursor& cursor, bool is_clean) {
  return {cursor.block, Span::body,        cursor.original,   cursor.copy,
          cursor.done,  cursor.is_counted, cursor.is_clocked, is_clean};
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

// Where in the copy the call that ends at the original `address` returns to; 0 if no call ends there.
inline u32 find_return_point(const Graph& graph, u32 address) {
  constexpr u32 kOverlappingBlocks = 16;
  const u32 count = address == 0 ? 0 : graph.blocks.count_up_to(&Block::address, address - 1);
  for (u32 back = 1; back <= count && back <= kOverlappingBlocks; back++) {
    const u32 block = count - back;
    if (!graph.blocks[block].is_call()) continue;
    if (const Cursor end = end_of_body(graph, block); end.original == address) return end.copy;
  }
  return 0;
}

inline Position find_copy(const Graph& graph, u32 address) {
  const u32 count = graph.spans.count_up_to(&Span::copy, address);
  if (count == 0) return {};
  const Span& span = graph.spans[count - 1];
  if (span.state == Span::body) {
    Cursor cursor(graph, span.block);
    for (Cursor next = cursor; !next.at_end() && next.copy <= address; next.advance()) cursor = next;
    return position_at(cursor, cursor.copy == address);
  }
  const bool is_after = span.state == Span::returned || span.state == Span::leaving;
  const Cursor cursor = is_after ? end_of_body(graph, span.block) : Cursor(graph, span.block);
  Position position =
      position_at(cursor, span.copy == address && span.state != Span::leaving && span.state != Span::opening);
  position.state = span.state;
  position.copy = address;
  return position;
}

// The original for an address in the copy. A return point may share its address with later blocks, where the jumps
// to those take no code.
inline u32 original_of(const Graph& graph, u32 address) {
  for (u32 i = graph.spans.count_up_to(&Span::copy, address); i > 0 && graph.spans[i - 1].copy == address; i--) {
    const Span& span = graph.spans[i - 1];
    if (span.state == Span::returned) return end_of_body(graph, span.block).original;
  }
  return find_copy(graph, address).original;
}

// What the instruction clock lacks at a position. The graph has potentials.
inline i64 unclocked_at(const Graph& graph, const Position& position) {
  const Potential& potential = graph.potentials[position.block];
  if (position.state == Span::leaving) return potential.out;
  if (position.state != Span::body && position.state != Span::arrived) return 0;
  if (!position.is_clocked) return i64{potential.in} + position.done;
  return i64{potential.out} - graph.blocks[position.block].instructions + position.done;
}

}  // namespace tally::abi
