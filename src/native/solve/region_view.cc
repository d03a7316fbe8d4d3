#include "native/solve/region_view.h"

#include <unistd.h>

#include <algorithm>

namespace tally::solve {

template <typename Record>
std::vector<u32> RegionView::chain(u32 last, u32 known) const {
  std::vector<u32> granules;
  for (u32 granule = last; granule != known && granule != 0; granule = at<Record>(granule).previous) {
    if (granules.size() > bytes_.size() / TALLY_GRANULE) fail_damaged(name_);
    granules.push_back(granule);
  }
  std::ranges::reverse(granules);
  return granules;
}

std::vector<u32> RegionView::ledgers(u32 known) const {
  return chain<abi::Ledger>(__atomic_load_n(&header().last_ledger, __ATOMIC_ACQUIRE), known);
}

std::vector<u32> RegionView::arenas(const abi::Ledger& ledger) const {
  return chain<abi::Arena>(__atomic_load_n(&ledger.last_arena, __ATOMIC_ACQUIRE), 0);
}

void RegionView::for_each_filled(u64 offset, u64 size, const std::function<void(u64, u64)>& visit) const {
  if (file_ < 0) return visit(offset, size);
  for (const u64 end = offset + size; offset < end;) {
    const off_t data = lseek(file_, static_cast<off_t>(offset), SEEK_DATA);
    if (data < 0 || static_cast<u64>(data) >= end) return;
    offset = std::min<u64>(lseek(file_, data, SEEK_HOLE), end);
    visit(data, offset - data);
  }
}

ArenaView::ArenaView(const RegionView& region, u32 granule)
    : region_(region), header_(region.at<abi::Arena>(granule)), granules_(TALLY_WINDOW / TALLY_GRANULE) {
  const u32 count = __atomic_load_n(&header_.extent_count, __ATOMIC_ACQUIRE);
  if (count > abi::Arena::kMaxExtents) fail_damaged(region.name());
  for (const abi::Extent extent : std::span(header_.extents, count)) {
    if (extent.first + extent.count > granules_.size()) fail_damaged(region.name());
    for (u32 i = 0; i < extent.count; i++) granules_[extent.first + i] = extent.region_granule + i;
  }
}

Bytes ArenaView::bytes(u64 offset, u64 size) const {
  if (!is_mapped(offset) || offset % TALLY_GRANULE + size > TALLY_GRANULE) fail_damaged(region_.name());
  return region_.bytes(u64{granules_[offset / TALLY_GRANULE]} * TALLY_GRANULE + offset % TALLY_GRANULE, size);
}

void ArenaView::for_each_filled(u64 offset, u64 size, const std::function<void(u64, Bytes)>& visit) const {
  for (const u64 end = offset + size; offset < end;) {
    const u64 stop = std::min(end, align_up(offset + 1, TALLY_GRANULE));
    if (is_mapped(offset)) {
      const u64 start = u64{granules_[offset / TALLY_GRANULE]} * TALLY_GRANULE + offset % TALLY_GRANULE;
      region_.for_each_filled(start, stop - offset,
                              [&](u64 at, u64 length) { visit(offset + at - start, region_.bytes(at, length)); });
    }
    offset = stop;
  }
}

std::string_view text_at(const abi::Ledger& ledger, u32 index) {
  const std::string_view rest =
      std::string_view(ledger.text, abi::Ledger::kTextSize).substr(std::min(index, abi::Ledger::kTextSize));
  return rest.substr(0, rest.find('\0'));
}

}  // namespace tally::solve
