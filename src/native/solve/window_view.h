// A thread's window, put together again from the pages of its counter file.
#pragma once

#include <memory>

#include "native/abi/counter_file.h"
#include "native/solve/counter_source.h"

namespace tally::solve {

class WindowView {
 public:
  WindowView(const CounterSource& source, std::vector<abi::Extent> extents);

  bool is_mapped(u64 offset) const { return extent_at(offset) != nullptr; }
  // The place in the file. Fails if the offset is not mapped.
  u64 file_offset(u64 offset) const;
  // Reads the file as it is now.
  void read_into(u64 offset, std::span<u8> to) const;
  template <typename T>
  T read(u64 offset) const {
    T value;
    read_into(offset, {reinterpret_cast<u8*>(&value), sizeof value});
    return value;
  }

  const CounterSource& source() const { return source_; }
  const std::vector<abi::Extent>& extents() const { return extents_; }

 private:
  const abi::Extent* extent_at(u64 offset) const;

  const CounterSource& source_;
  std::vector<abi::Extent> extents_;  // by their place in the window
};

// A copy of a window's header, counters, sites and tables. It takes memory only for the pages that were touched.
class WindowCopy {
 public:
  explicit WindowCopy(const WindowView& window);

  // Zeros where nothing was written. The value lies within one page.
  template <typename T>
  T read(u64 offset) const {
    T value = T();
    const Bytes bytes = bytes_from(offset);
    if (bytes.size() >= sizeof value) std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    return value;
  }
  // To the end of the run of pages that holds the offset; empty if it was not touched.
  Bytes bytes_from(u64 offset) const;
  // Calls `visit(offset, bytes)` for the touched parts of a range.
  void for_each_filled(u64 offset, u64 size, const std::function<void(u64, Bytes)>& visit) const;

 private:
  struct Run {
    u64 offset;
    u64 size;
    u8* bytes;
  };

  std::vector<Run> runs_;
  std::unique_ptr<u64[]> memory_;
};

}  // namespace tally::solve
