#include "native/solve/count_reader.h"

#include <utility>

#include "native/abi/position.h"

namespace tally::solve {
namespace {

using abi::Arrival;
using abi::CodeRecord;
using abi::SiteKind;
using Entry = ProcessModules::Entry;

// Why control that came to this address of a counted module was not counted.
const char* cause_of_running_as_it_is(const abi::Graph& graph, u32 address) {
  for (const abi::LeftOut& code : graph.left_out) {
    if (address < code.range.begin || address >= code.range.end) continue;
    return code.cause == abi::LeftOut::restartable_sequence
               ? "it has a restartable sequence, which must run where it is"
           : code.cause == abi::LeftOut::unknown_instruction
               ? "it has an instruction that this release of tally does not know"
               : "it belongs to a JIT engine, which must run where it is";
  }
  return abi::find_original(graph, address) ? "the program had changed it"
                                            : "it was not found as code, and ran as it is";
}

class CountReader {
 public:
  CountReader(const WindowCopy& window, const SiteList& sites, const ProcessModules& modules, Catalog& catalog,
              Readings& readings)
      : window_(window), sites_(sites), modules_(modules), catalog_(catalog), readings_(readings) {}

  void read_counters() {
    for (const Entry& entry : modules_.areas()) {
      Sums<u32>& sums = readings_.of(entry.module).counters;
      const u32 area = align_down(entry.record.area, sizeof(u64));
      window_.for_each_filled(area, u64{entry.graph->counters} * sizeof(u64), [&](u64 offset, Bytes bytes) {
        const std::span counters(reinterpret_cast<const i64*>(bytes.data()), bytes.size() / sizeof(u64));
        for (size_t i = 0; i < counters.size(); i++) {
          if (const i64 count = counters[i]) sums.add(static_cast<u32>((offset - area) / sizeof(u64) + i), count);
        }
      });
    }
  }

  // Each record lies after the one before it, which also ends the walk in a damaged file.
  void read_sites() {
    for (u64 used = sites_.last_used, bound = TALLY_WINDOW; used != 0 && used < bound;) {
      const auto record = window_.read<abi::UsedSite>(used);
      bound = std::exchange(used, record.previous);
      if (record.site == sites_.interruptions) {
        for_each_slot(record.site, [&](const abi::Slot& slot) { add_interruption(slot); });
        continue;
      }
      const Entry* from = modules_.area_holding(record.site);
      const u32 index = from != nullptr ? (record.site - from->record.area - from->record.sites) / TALLY_SLOT_SIZE : 0;
      if (from == nullptr || index >= from->graph->sites.size) continue;
      for_each_slot(record.site, [&](const abi::Slot& slot) { add_transfer(*from, index, slot); });
    }
  }

 private:
  // Every slot of a site that has a count, in every generation of its table.
  template <typename Visit>
  void for_each_slot(u32 offset, const Visit& visit) const {
    const auto site = window_.read<abi::Site>(offset);
    if (site.count != 0) visit(abi::Slot{site.key, site.destination, site.count, 0, site.target});
    for (u64 first = site.table & -u32{TALLY_SLOT_SIZE}, bound = TALLY_WINDOW; first != 0 && first < bound;) {
      const auto header = window_.read<abi::TableHeader>(first - TALLY_SLOT_SIZE);
      window_.for_each_filled(
          first, std::min(u64{header.slots} * TALLY_SLOT_SIZE, bound - first), [&](u64, Bytes bytes) {
            for (const abi::Slot& slot :
                 std::span(reinterpret_cast<const abi::Slot*>(bytes.data()), bytes.size() / TALLY_SLOT_SIZE)) {
              if (slot.count != 0) visit(slot);
            }
          });
      bound = std::exchange(first, header.previous);
    }
  }

  // From the start of the code that the slot's key is in.
  u64 offset_of(const abi::Slot& slot) const {
    const bool is_offset = (slot.key & abi::kStaleKey) != 0 && sites_.stale_keys_are_offsets;
    return (slot.key & ~(abi::kStaleKey | abi::kFaultOnEntry)) -
           (is_offset ? 0 : modules_.code(slot.target.code).record.base);
  }

  void note_uncounted(const Entry& target, u64 offset, u64 count) {
    if (target.module == kNoModule) return;
    if (target.graph == nullptr) {
      readings_.met_uncounted_code |= target.record.kind != CodeRecord::vdso;
      return;
    }
    // A trampoline counts the arrival.
    const abi::Position position = abi::find_original(*target.graph, static_cast<u32>(offset));
    if (position && position.done == 0 && target.graph->blocks[position.block].has(abi::kCountsDoor)) return;
    readings_.met_uncounted_code = true;
    readings_.gaps.add(GapKind::uncounted_code, cause_of_running_as_it_is(*target.graph, static_cast<u32>(offset)),
                       count, target.module, offset + target.graph->link_base);
  }

  void add_transfer(const Entry& from, u32 site, const abi::Slot& slot) {
    const abi::SiteOrigin origin = from.graph->sites[site];
    if (origin.kind == SiteKind::to_copy) return;
    const Entry& target = modules_.code(slot.target.code);
    const u64 offset = offset_of(slot);
    const auto count = static_cast<i64>(slot.count);
    Transfer transfer{origin.block, target.module, offset,
                      origin.kind == SiteKind::tail_jump ? SiteKind::jump : origin.kind};
    if (target.record.kind == CodeRecord::generated) transfer.to = 0;
    if (target.graph != nullptr) {
      if (target.graph->is_in_copy(offset)) transfer.to = abi::original_of(*target.graph, static_cast<u32>(offset));
      transfer.to += target.graph->link_base;
      if (slot.target.arrival == Arrival::entry)
        readings_.of(target.module).arrivals.add(static_cast<u32>(offset), count);
    }
    if (slot.target.arrival == Arrival::foreign) note_uncounted(target, offset, slot.count);
    if (target.module == kNoModule && offset >= abi::kPageSize) {
      readings_.gaps.add(GapKind::uncounted_code, "control went to memory that nothing describes", 1,
                         catalog_.uncounted(CodeRecord::generated));
    }
    // An ordinary return is no edge, and the module's first site has no block.
    if (origin.kind != SiteKind::ret || (slot.target.arrival == Arrival::entry && site != 0)) {
      readings_.of(from.module).transfers.add(transfer, count);
    }
  }

  void add_interruption(const abi::Slot& slot) {
    const Entry& place = modules_.code(slot.target.code);
    const auto offset = static_cast<u32>(offset_of(slot));
    if ((slot.key & abi::kFaultOnEntry) != 0 && place.graph != nullptr) {
      return readings_.of(place.module).faults_on_entry.add(offset, static_cast<i64>(slot.count));
    }
    if (slot.target.arrival == Arrival::foreign) return note_uncounted(place, offset, -slot.count);
    if (place.graph != nullptr) readings_.of(place.module).arrivals.add(offset, static_cast<i64>(-slot.count));
  }

  const WindowCopy& window_;
  const SiteList& sites_;
  const ProcessModules& modules_;
  Catalog& catalog_;
  Readings& readings_;
};

}  // namespace

void read_counts(const WindowCopy& window, const SiteList& sites, const ProcessModules& modules, Catalog& catalog,
                 Readings& readings) {
  CountReader reader(window, sites, modules, catalog, readings);
  reader.read_counters();
  reader.read_sites();
  readings.combine();
}

}  // namespace tally::solve
