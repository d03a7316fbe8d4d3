// Bounds-checked reading of a counter file. A raw profile may be damaged, and a program may scribble on its own
// counters, so everything is copied out before it is looked at.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/support/bytes.h"

namespace tally::solve {

class CounterSource {
 public:
  CounterSource(Bytes bytes, std::string name) : bytes_(bytes), size_(bytes.size()), name_(std::move(name)) {}
  // Its holes are skipped, and stay holes.
  CounterSource(int file, u64 size, std::string name) : file_(file), size_(size), name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  u64 size() const { return size_; }

  void read_into(u64 offset, std::span<u8> to) const;
  std::vector<u8> read_bytes(u64 offset, u64 size) const;
  template <typename T>
  T read(u64 offset) const {
    T value;
    read_into(offset, {reinterpret_cast<u8*>(&value), sizeof value});
    return value;
  }

  // Calls `visit(offset, size)` for the parts of a range that may hold something other than zeros.
  void for_each_filled(u64 offset, u64 size, const std::function<void(u64, u64)>& visit) const;

 private:
  void check(u64 offset, u64 size) const;

  Bytes bytes_;
  int file_ = -1;
  u64 size_;
  std::string name_;
};

}  // namespace tally::solve
