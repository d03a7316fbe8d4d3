#include "native/runtime/private_memory.h"

#include <linux/mman.h>

#include "native/runtime/state.h"

namespace tally::runtime {
namespace {

i64 map(u64 address, u64 size, int placement) {
  return sys(__NR_mmap, address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement,
             -1, 0);
}

}  // namespace

bool map_anonymous(u64 address, u64 size) { return map(address, size, MAP_FIXED) >= 0; }

void reserve_private(u64 size) {
  PrivateMemory& memory = process().memory;
  if (memory.end + size <= memory.mapped_end || memory.end + size > TALLY_PROCESS + kMaxPrivateMemory) return;
  const u64 growth = align_up(memory.end + size - memory.mapped_end, 16 * kPage);
  // Unlike a new mapping, one that grows is not locked by the program's mlockall(MCL_FUTURE).
  if (sys(__NR_mremap, memory.mapped_end - kPage, kPage, kPage + growth, 0) >= 0 ||
      map(memory.mapped_end, growth, MAP_FIXED_NOREPLACE) >= 0) {
    memory.mapped_end += growth;
  }
}

void* allocate_private(u64 size) {
  PrivateMemory& memory = process().memory;
  size = align_up(size, 64);
  reserve_private(size);
  if (memory.end + size > memory.mapped_end) return nullptr;
  memory.end += size;
  return at<void>(memory.end - size);
}

}  // namespace tally::runtime
