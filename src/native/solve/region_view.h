// Bounds-checked reading of an abi::Region. A raw profile may be damaged, and a program may scribble on its own.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/support/bytes.h"
#include "native/abi/region.h"

namespace tally::solve {

class RegionView {
 public:
  // With the region's `file`, its holes are skipped rather than read, which for a memory file would fill them.
  RegionView(Bytes bytes, std::string name, int file = -1) : bytes_(bytes), name_(std::move(name)), file_(file) {}

  const std::string& name() const { return name_; }
  const abi::Region& header() const { return at<abi::Region>(0); }
  const abi::Ledger& ledger(u32 granule) const { return at<abi::Ledger>(granule); }
  Bytes bytes(u64 offset, u64 size) const { return slice(bytes_, offset, size, name_); }

  template <typename T>
  const T& at(u32 granule) const {
    return *reinterpret_cast<const T*>(bytes(u64{granule} * TALLY_GRANULE, sizeof(T)).data());
  }

  // The granules of the ledgers that are newer than `known`, oldest first.
  std::vector<u32> ledgers(u32 known = 0) const;
  std::vector<u32> arenas(const abi::Ledger& ledger) const;
  // Calls `visit(offset, size)` for the parts of a range that may hold something.
  void for_each_filled(u64 offset, u64 size, const std::function<void(u64, u64)>& visit) const;

 private:
  template <typename Record>
  std::vector<u32> chain(u32 last, u32 known) const;

  Bytes bytes_;
  std::string name_;
  int file_;
};

// A thread's window, as far as it was mapped when the view was made.
class ArenaView {
 public:
  ArenaView(const RegionView& region, u32 granule);

  const abi::Arena& header() const { return header_; }
  bool is_mapped(u64 offset) const { return offset < TALLY_WINDOW && granules_[offset / TALLY_GRANULE] != 0; }
  // The bytes lie within one granule.
  Bytes bytes(u64 offset, u64 size) const;

  template <typename T>
  T read(u64 offset) const {
    return ByteReader(bytes(offset, sizeof(T)), region_.name()).read<T>();
  }

  // Calls `visit(offset, bytes)` for the mapped parts of a range that may hold something.
  void for_each_filled(u64 offset, u64 size, const std::function<void(u64, Bytes)>& visit) const;

 private:
  const RegionView& region_;
  const abi::Arena& header_;
  std::vector<u32> granules_;  // in the region
};

std::string_view text_at(const abi::Ledger& ledger, u32 index);

}  // namespace tally::solve
