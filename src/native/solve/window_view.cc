#include "native/solve/window_view.h"

#include <algorithm>
#include <utility>

namespace tally::solve {

using abi::kPageSize;

WindowView::WindowView(const CounterSource& source, std::vector<abi::Extent> extents)
    : source_(source), extents_(std::move(extents)) {
  std::ranges::sort(extents_, {}, &abi::Extent::first);
  u64 end = 0;
  for (const abi::Extent& extent : extents_) {
    if (extent.first < end) fail_damaged(source.name());
    end = u64{extent.first} + extent.count;
    if (end * kPageSize > TALLY_WINDOW || (u64{extent.file_page} + extent.count) * kPageSize > source.size())
      fail_damaged(source.name());
  }
}

const abi::Extent* WindowView::extent_at(u64 offset) const {
  const auto after =
      std::ranges::upper_bound(extents_, offset / kPageSize, {}, [](const abi::Extent& e) { return u64{e.first}; });
  return after != extents_.begin() && offset / kPageSize - after[-1].first < after[-1].count ? &after[-1] : nullptr;
}

u64 WindowView::file_offset(u64 offset) const {
  const abi::Extent* extent = extent_at(offset);
  if (extent == nullptr) fail_damaged(source_.name());
  return extent->file_page * kPageSize + offset - extent->first * kPageSize;
}

void WindowView::read_into(u64 offset, std::span<u8> to) const {
  while (!to.empty()) {
    const u64 place = file_offset(offset);
    const abi::Extent& extent = *extent_at(offset);
    const u64 size = std::min<u64>(to.size(), (u64{extent.first} + extent.count) * kPageSize - offset);
    source_.read_into(place, to.first(size));
    offset += size;
    to = to.subspan(size);
  }
}

WindowCopy::WindowCopy(const WindowView& window) {
  u64 total = 0;
  for (const abi::Extent& extent : window.extents()) {
    const u64 begin = extent.first * kPageSize;
    const u64 place = extent.file_page * kPageSize;
    if (begin >= TALLY_RING) break;
    window.source().for_each_filled(place, extent.count * kPageSize, [&](u64 at, u64 size) {
      runs_.push_back({begin + at - place, size, nullptr});
      total += size;
    });
  }
  memory_ = std::make_unique_for_overwrite<u64[]>(total / sizeof(u64) + 1);
  u8* next = reinterpret_cast<u8*>(memory_.get());
  for (Run& run : runs_) {
    run.bytes = std::exchange(next, next + run.size);
    window.read_into(run.offset, {run.bytes, run.size});
  }
}

Bytes WindowCopy::bytes_from(u64 offset) const {
  const auto after = std::ranges::upper_bound(runs_, offset, {}, &Run::offset);
  if (after == runs_.begin() || offset - after[-1].offset >= after[-1].size) return {};
  return Bytes(after[-1].bytes, after[-1].size).subspan(offset - after[-1].offset);
}

void WindowCopy::for_each_filled(u64 offset, u64 size, const std::function<void(u64, Bytes)>& visit) const {
  auto run = std::ranges::upper_bound(runs_, offset, {}, [](const Run& other) { return other.offset + other.size; });
  for (; run != runs_.end() && run->offset < offset + size; ++run) {
    const u64 begin = std::max(offset, run->offset);
    visit(begin, {run->bytes + (begin - run->offset), std::min(offset + size, run->offset + run->size) - begin});
  }
}

}  // namespace tally::solve
