#include "qemu/protocol/counters.h"

#include <sys/mman.h>

#include "base/support/error.h"

namespace tally::guest {

u32 instructions_run(std::span<const InstructionRow> instructions, u64 progress) {
  const u64 accesses = accesses_of(progress);
  u64 stops_passed = progress % kAccess;
  const auto size = static_cast<u32>(instructions.size());
  for (u32 i = 0; i + 1 < size; i++) {
    if (!instructions[i].may_stop || stops_passed-- > 0) continue;
    const bool was_replayed = accesses > 0 && accesses >= instructions[i].accesses;
    return instructions[i].waits || was_replayed ? i + 1 : i;
  }
  const InstructionRow& last = instructions.back();
  const bool lacks_accesses = accesses < last.accesses && (accesses > 0 || !last.may_skip_accesses);
  return last.undefined || lacks_accesses ? size - 1 : size;
}

ImageAddress start_of_masked_stretch(const Counters& counters, const CpuRow& cpu, u32 last_node) {
  const NodeRow* nodes = counters.nodes.rows;
  if (nodes[last_node].context != cpu.masked_context) last_node = counters.contexts.rows[cpu.masked_context].open_node;
  u32 node = cpu.masked_node;
  u32 site = kNoSite;
  while (node != last_node) {
    if (node == kNone || last_node == kNone) return cpu.masked_at;
    if (node > last_node) {
      site = nodes[node].site;
      node = nodes[node].parent;
    } else {
      last_node = nodes[last_node].parent;
    }
  }
  return site != kNoSite ? counters.edges.rows[site].from : cpu.masked_at;
}

Counters* map_counters(const Descriptor& file, Counters* address) {
  const int flags = MAP_SHARED | MAP_NORESERVE | (address != nullptr ? MAP_FIXED : 0);
  void* start = mmap(address, sizeof(Counters), PROT_READ | PROT_WRITE, flags, file.get(), 0);
  if (start == MAP_FAILED) fail_with_errno("cannot map the guest's counters");
  madvise(start, sizeof(Counters), MADV_RANDOM);  // reading ahead would only fill the holes with zeros
  madvise(start, sizeof(Counters), MADV_DONTDUMP);
  return static_cast<Counters*>(start);
}

}  // namespace tally::guest
