#include "native/solve/counter_source.h"

#include <unistd.h>

#include <algorithm>

#include "base/support/error.h"

namespace tally::solve {

void CounterSource::check(u64 offset, u64 size) const {
  if (offset > size_ || size > size_ - offset) fail_damaged(name_);
}

void CounterSource::read_into(u64 offset, std::span<u8> to) const {
  check(offset, to.size());
  if (file_ < 0) {
    std::ranges::copy(bytes_.subspan(offset, to.size()), to.begin());
    return;
  }
  for (size_t done = 0; done < to.size();) {
    const ssize_t size = pread(file_, to.data() + done, to.size() - done, static_cast<off_t>(offset + done));
    if (size <= 0) fail_with_errno("cannot read " + name_);
    done += size;
  }
}

std::vector<u8> CounterSource::read_bytes(u64 offset, u64 size) const {
  constexpr u64 kLongestList = u64{1} << 30;
  check(offset, size <= kLongestList ? size : ~u64{0});
  std::vector<u8> bytes(size);
  read_into(offset, bytes);
  return bytes;
}

void CounterSource::for_each_filled(u64 offset, u64 size, const std::function<void(u64, u64)>& visit) const {
  check(offset, size);
  if (file_ < 0) return visit(offset, size);
  for (const u64 end = offset + size; offset < end;) {
    const off_t data = lseek(file_, static_cast<off_t>(offset), SEEK_DATA);
    if (data < 0 || static_cast<u64>(data) >= end) return;
    offset = std::min<u64>(lseek(file_, data, SEEK_HOLE), end);
    visit(data, offset - data);
  }
}

}  // namespace tally::solve
