#include "qemu/protocol/ledger.h"

#include <sys/mman.h>

#include "base/support/error.h"

namespace tally::guest {

u32 instructions_run(std::span<const Step> steps, u64 progress) {
  const u64 accesses = accesses_of(progress);
  u64 stops_passed = progress % kAccess;
  const auto size = static_cast<u32>(steps.size());
  for (u32 i = 0; i + 1 < size; i++) {
    if (!steps[i].may_stop || stops_passed-- > 0) continue;
    const bool was_replayed = accesses > 0 && accesses >= steps[i].accesses;
    return steps[i].waits || was_replayed ? i + 1 : i;
  }
  const Step& last = steps.back();
  const bool lacks_accesses = accesses < last.accesses && (accesses > 0 || !last.may_skip_accesses);
  return last.undefined || lacks_accesses ? size - 1 : size;
}

Ledger* map_ledger(const Descriptor& file, Ledger* place) {
  const int flags = MAP_SHARED | MAP_NORESERVE | (place != nullptr ? MAP_FIXED : 0);
  void* start = mmap(place, sizeof(Ledger), PROT_READ | PROT_WRITE, flags, file.get(), 0);
  if (start == MAP_FAILED) fail_with_errno("cannot map the guest's counters");
  madvise(start, sizeof(Ledger), MADV_RANDOM);  // reading ahead would only fill the holes with zeros
  madvise(start, sizeof(Ledger), MADV_DONTDUMP);
  return static_cast<Ledger*>(start);
}

}  // namespace tally::guest
