// The memory that all processes of a recording count in, and the knowledge of which of them have ended.
#pragma once

#include "base/support/file.h"
#include "native/solve/region_view.h"

namespace tally::record {

class SharedRegion {
 public:
  explicit SharedRegion(abi::Limits limits);
  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;
  // Tells processes that are still running that nobody reads any more.
  ~SharedRegion();

  int file() const { return file_.get(); }
  // Valid until the next update().
  const solve::RegionView& view() const { return view_; }
  // For the reader's side of a trace ring.
  abi::Arena& arena(u32 granule) { return *reinterpret_cast<abi::Arena*>(base_ + u64{granule} * TALLY_GRANULE); }

  // Learns of new processes.
  void update();
  // The ledgers that have not been released, oldest first.
  const std::vector<u32>& ledgers() const { return ledgers_; }
  bool has_ended(u32 ledger) const;
  // Whether some forked child has no ledger yet; and whether it is known to be alive, and not killed before it ran.
  bool has_fork_under_way() const;
  bool has_living_fork_under_way();
  // Gives an ended process's memory back.
  void release(u32 ledger);

 private:
  Descriptor file_;
  u64 capacity_ = 0;
  u8* base_ = nullptr;
  u64 mapped_ = 0;
  solve::RegionView view_;
  u32 newest_ = 0;
  std::vector<u32> ledgers_;
  std::vector<u32> spent_ledgers_;
};

}  // namespace tally::record
