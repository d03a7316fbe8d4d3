// Memory that only this process sees. It is one mapping at TALLY_PROCESS, which grows in place, so it costs one entry
// of vm.max_map_count however many threads there are. Nothing is given back.
#pragma once

#include "native/runtime/system.h"

namespace tally::runtime {

struct PrivateMemory {
  u64 end;
  u64 mapped_end;
};

// The runtime's shared mappings follow from this far into its address range.
constexpr u64 kMaxPrivateMemory = u64{4} << 30;

// Enough for the Process and its first thread.
constexpr u64 kFirstPrivateMemory = 256 << 10;

// The caller of these holds the Lock.

// Zeroed; null if there is no more.
void* allocate_private(u64 size);
// Makes sure of room for later, when the sandbox will forbid asking for it.
void reserve_private(u64 size);

// Zeroed pages at this address, in place of what was there.
bool map_anonymous(u64 address, u64 size);

// An array that grows. Its old rows stay readable when it moves, so other threads may read it without the Lock.
template <typename Row>
class Vector {
 public:
  u32 size() const { return acquire(size_); }
  Row& operator[](u32 index) const { return acquire(rows_)[index]; }
  // For a loop without the Lock. The size is read first, so the rows are at least as new.
  struct Rows {
    Row* begin() const { return first; }
    Row* end() const { return first + size; }

    u32 size;
    Row* first;
  };
  Rows rows() const { return {size(), acquire(rows_)}; }
  Row* begin() const { return rows_; }
  Row* end() const { return rows_ + size_; }
  void clear() { size_ = 0; }
  void pop() { size_--; }

  bool reserve(u32 capacity) {
    if (capacity <= capacity_) return true;
    capacity = greatest(capacity, 2 * capacity_ + 16);
    auto* rows = static_cast<Row*>(allocate_private(u64{capacity} * sizeof(Row)));
    if (rows == nullptr) return false;
    memcpy(static_cast<void*>(rows), static_cast<const void*>(rows_), u64{size_} * sizeof(Row));
    publish(rows_, rows);
    capacity_ = capacity;
    return true;
  }

  bool has_room() const { return size_ < capacity_; }

  // False if there is no memory for it.
  bool push(const Row& row) {
    if (!reserve(size_ + 1)) return false;
    rows_[size_] = row;
    publish(size_, size_ + 1);
    return true;
  }

 private:
  Row* rows_;
  u32 size_;
  u32 capacity_;
};

}  // namespace tally::runtime
