#include "native/runtime/sites.h"

#include "native/abi/position.h"
#include "native/runtime/frames.h"
#include "native/runtime/loading.h"
#include "native/runtime/modules.h"
#include "native/runtime/retire.h"
#include "native/runtime/slot_table.h"
#include "native/runtime/trampolines.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

using abi::Arrival;
using abi::FrameLink;
using abi::SiteKind;
using abi::Slot;

// Where a transfer goes, as a slot with no count, and what it finds there.
struct Resolution {
  Slot slot;
  const Module* module = nullptr;
  Destination destination;
};

bool list_as_used(Window& window, u32 site) {
  const u32 record = allocate(window, sizeof(abi::UsedSite));
  if (record == 0) return false;
  window.get<abi::UsedSite>(record) = {site, window.header().last_site};
  publish(window.header().last_site, record);
  return true;
}

void resolve_original(const Module& module, SiteKind kind, const Module* from, Slot& slot) {
  const abi::Graph& graph = module.graph();
  const u32 offset = module.offset_of(slot.key);
  const abi::Position position = abi::find_original(graph, offset);
  const bool starts_block = position && position.done == 0;
  // A function's first instruction may follow a call that never returns.
  const bool may_return = (kind == SiteKind::ret || kind == SiteKind::to_copy) &&
                          !(starts_block && graph.blocks[position.block].has(abi::kIsEntry));
  if (const u32 call = may_return ? abi::find_call_before(graph, offset) : abi::kNone; call != abi::kNone) {
    slot.destination = module.begin + abi::end_of_body(graph, call).copy;
    slot.target.arrival = Arrival::resumed;
    return;
  }
  if (!position || kind == SiteKind::to_copy || module.is_retired(graph.function_of(position.block))) return;
  // A trampoline stays right when another module takes this one's place. It also opens the frame for a caller that
  // keeps no stacks.
  const bool needs_door = from != nullptr && &module != from &&
                          (module.may_vanish || (module.has(abi::kHasStacks) && !from->has(abi::kHasStacks)));
  if (needs_door && starts_block && graph.blocks[position.block].has(abi::kCountsDoor)) return;
  slot.destination = module.begin + position.copy;
  slot.step = graph.potentials.size != 0 ? static_cast<i32>(-abi::uncharged_at(graph, position)) : 0;
  slot.target.arrival = Arrival::entry;
}

// An address in the copy is nearly always one that counts its own arrivals. The exception is a jump table's target that
// the program has kept in a way that the rewriter did not see.
bool is_kept_table_target(const Module& module, SiteKind kind, u64 address) {
  if ((kind != SiteKind::jump && kind != SiteKind::tail_jump) || !module.is_in_copy(address)) return false;
  const abi::Graph& graph = module.graph();
  const u32 offset = module.offset_of(address);
  const abi::Position position = abi::find_copy(graph, offset);
  return position.state == abi::Span::body && graph.blocks[position.block].copy == offset &&
         abi::find_call_returning_to(graph, offset) == abi::kNone;
}

// `from` is the module that makes the transfer.
Resolution resolve(u64 address, SiteKind kind, const Module* from) {
  Resolution found{{address, address, 0, 0, {.is_elsewhere = true}}};
  Slot& slot = found.slot;
  const Module* module = found.module = kind == SiteKind::to_copy ? known_module_at(address) : module_at(address);
  if (module == nullptr || process().is_detached) return found;
  slot.target.code = module->code & ((1U << 28) - 1);
  if (module->is_in_copy(address) || module->is_in_runtime(address)) {
    slot.target.arrival =
        from != nullptr && is_kept_table_target(*module, kind, address) ? Arrival::entry : Arrival::resumed;
  } else if (module->descriptor != nullptr) {
    resolve_original(*module, kind, from, slot);
  }
  const bool takes_original_return =
      from != nullptr &&
      (module->begin == from->begin || (from->has(abi::kSharesReturns) && module->has(abi::kSharesReturns)));
  slot.target.is_elsewhere = !takes_original_return || slot.target.arrival == Arrival::foreign;
  if (kind != SiteKind::to_copy) found.destination = destination_at(address);
  return found;
}

bool is_vdso(const Resolution& found) {
  return found.module != nullptr && code_record(found.module->code).kind == abi::CodeRecord::vdso;
}

// Code that is not rewritten can call the original of any function. So can a stack that the program has laid out by
// hand, by returning to it; the sign of one is a switch of stacks that does not end at a return point.
bool opens_way_into_originals(const Resolution& found, const Module& from, bool may_switch) {
  if (found.slot.target.arrival == Arrival::foreign) return found.slot.key >= kPage && !is_vdso(found);
  if (!may_switch || found.slot.target.arrival != Arrival::entry || from.has(abi::kSwapsReturns)) return false;
  const bool is_lazy_binding =
      from.has(abi::kIsLoader) && (!from.has(abi::kLoaderIsLibc) || found.slot.key == process().entry);
  return !is_lazy_binding &&
         (found.destination.is_entry ||
          abi::find_call_before(found.module->graph(), found.module->offset_of(found.slot.key)) == abi::kNone);
}

// Whether the code at the site leaves the charging of its block to the lookup.
bool leaves_step_to_lookup(const abi::Block& block, SiteKind kind) {
  return kind != SiteKind::far_next && block.exit != abi::Exit::branch && block.exit != abi::Exit::table;
}

// The first few targets share the site's own bucket. The many targets of an interpreter's dispatch are spread out.
u8 choose_bucket(const abi::Graph& graph, u32 block, u32 targets) {
  constexpr u32 kTargetsInOwnBucket = 2;
  if (targets < kTargetsInOwnBucket) return graph.blocks[block].bucket;
  return TALLY_BUCKETS_IN_NODE + (targets - kTargetsInOwnBucket) % (abi::kBuckets - TALLY_BUCKETS_IN_NODE);
}

// What the transfer means for the stack. Nothing, for a jump within a function.
bool describe_link(const Module& from, abi::SiteOrigin origin, bool is_stray, const Resolution& found,
                   FrameLink& link) {
  const abi::Graph& graph = from.graph();
  const abi::Block& block = graph.blocks[origin.block];
  const Destination& destination = found.destination;
  const bool is_call = !is_stray && block.is_call() && origin.kind != SiteKind::far_next;
  link = {is_stray ? 0 : from.area + origin.block, destination.frame,
          !is_stray && leaves_step_to_lookup(block, origin.kind) ? abi::last_step_of(graph, origin.block) : 0,
          found.slot.step};
  link.is_return = origin.kind == SiteKind::ret;
  link.may_switch = !is_stray && (graph.function_flags[graph.function_of(origin.block)] & abi::kSwitchesStack) != 0;
  link.is_indirect = origin.kind != SiteKind::far_next && origin.kind != SiteKind::far_taken;
  link.starts_program = found.slot.key == process().entry;
  link.resumed_site = destination.resumed_site;
  const bool stays_in_unit =
      destination.frame != 0 && is_same_unit(destination.frame, from.area + graph.function_of(origin.block));
  if (is_call) {
    link.kind = destination.is_entry ? FrameLink::call : FrameLink::call_to_middle;
    return destination.is_entry || (destination.frame != 0 && !destination.is_door && !stays_in_unit);
  }
  // The frame is closed before a plain return into another module gets here.
  if (destination.is_door || (is_stray && link.resumed_site != 0)) return false;
  const bool is_plain = !link.is_return && !link.may_switch && !link.starts_program;
  link.kind = destination.frame == 0  ? FrameLink::to_uncounted
              : !destination.is_entry ? FrameLink::to_middle
              : is_plain              ? FrameLink::tail_call
                                      : FrameLink::to_entry;
  return link.kind != FrameLink::to_middle || !is_plain || (link.resumed_site != 0 && !stays_in_unit);
}

// Returns the link's kind, or `to_middle` if there is none.
FrameLink::Kind add_link(Window& window, const Module& from, u32 site_offset, abi::SiteOrigin origin,
                         Resolution& found) {
  FrameLink link;
  const bool has_link = describe_link(from, origin, site_offset == from.state().stray_return_site, found, link);
  found.slot.step = link.step_before + link.step_after;
  if (!has_link) return FrameLink::to_middle;
  link.bucket = choose_bucket(from.graph(), origin.block, target_count(window, window.get<abi::Site>(site_offset)));
  const bool opens_frame = link.kind <= FrameLink::tail_call;
  const u32 offset = opens_frame ? link_to_entry(window, link) : allocate(window, sizeof link);
  if (offset == 0) return FrameLink::to_uncounted;
  if (!opens_frame) window.get<FrameLink>(offset) = link;
  found.slot.step = static_cast<i32>(offset);
  found.slot.target.has_link = true;
  return link.kind;
}

// Whether the target may be the one that the site's own code compares with first.
bool suits_inline_slot(const Module& from, abi::SiteOrigin origin, const Resolution& found, i32 own_step,
                       FrameLink::Kind kind) {
  const Slot& entry = found.slot;
  if (own_step != 0 || (from.has(abi::kSwapsReturns) && entry.target.is_elsewhere)) return false;
  // With stacks, that code does one fixed thing to the stack.
  const FrameLink::Kind expected = origin.kind == SiteKind::call        ? FrameLink::call
                                   : origin.kind == SiteKind::tail_jump ? FrameLink::tail_call
                                                                        : FrameLink::to_middle;
  if (from.has(abi::kHasStacks) && (kind != expected || entry.target.has_link != (expected != FrameLink::to_middle)))
    return false;
  if (entry.target.arrival != Arrival::entry || found.module->begin != from.begin || from.is_in_copy(entry.key))
    return true;
  // The lazy half of a PLT entry runs once, and lies just after the jump to it.
  const abi::Graph& graph = from.graph();
  const u32 block = abi::find_original(graph, from.offset_of(entry.key)).block;
  return *at<u8>(entry.key) != 0x68 || graph.blocks[block].has(abi::kIsEntry);
}

// glibc 2.41 and later ask the vDSO whether it has getrandom, and otherwise make the system call, which can be
// repeated.
bool asks_vdso_for_getrandom(const Thread& thread, const Resolution& found) {
  const Registers& registers = *at<Registers>(thread.header().request);
  return process().settings.is_repeatable && is_vdso(found) && registers.rdi == 0 && registers.rsi == 0 &&
         registers.r8 == ~u64{0};
}

}  // namespace

u32 add_target(Thread& thread, u32 site_offset, u64 address) {
  Process& self = process();
  Window& window = *thread.window;
  const Module from = *module_of_area(site_offset);
  const abi::Graph& graph = from.graph();
  const abi::SiteOrigin origin = graph.sites[(site_offset - from.area - from.descriptor->sites) / TALLY_SLOT_SIZE];
  const bool is_generated_syscall = origin.kind != SiteKind::to_copy && retire_for_generated_syscall(thread, address);
  Resolution found = resolve(address, origin.kind, &from);
  Slot& entry = found.slot;
  abi::Site& site = window.get<abi::Site>(site_offset);
  // A stale key never matches, so the runtime sees every such call.
  const u64 key = is_generated_syscall ? abi::kStaleKey | address : address;
  if (const u32 known = is_generated_syscall ? find_slot(window, site, key) : 0) return known;
  if (site.key == 0 && site.table == 0) list_as_used(window, site_offset);

  const i32 own_step = entry.step;
  FrameLink::Kind kind = FrameLink::to_middle;
  if (origin.kind != SiteKind::to_copy) {
    if (found.module == nullptr || found.module->begin != from.begin) self.has_begun = true;
    if (address == self.entry) begin_program(thread);
    const bool may_switch = (graph.function_flags[graph.function_of(origin.block)] & abi::kSwitchesStack) != 0;
    if (opens_way_into_originals(found, from, may_switch && origin.kind != SiteKind::call)) want_trampolines();
    if (from.has(abi::kHasStacks)) kind = add_link(window, from, site_offset, origin, found);
  }
  if (asks_vdso_for_getrandom(thread, found)) entry.destination = word(tally_no_such_call);
  entry.key = key;
  if (origin.has_inline_slot && site.key == 0 && site.count == 0 && address != 0 && key == address &&
      suits_inline_slot(from, origin, found, own_step, kind)) {
    site.destination = entry.destination;
    site.target = entry.target;
    site.count = 1;
    publish(site.key, address);
    // The routine goes on with a slot, which it counts too.
    window.get<Slot>(kScratchSlot) = entry;
    return kScratchSlot;
  }
  return insert_slot(window, site, entry);
}

void note_interruption(Thread& thread, u64 address, i64 change) {
  Window& window = *thread.window;
  abi::Site& site = window.header().interruptions;
  u32 slot = find_slot(window, site, address);
  if (slot == 0) {
    Resolution found = resolve(address & ~abi::kFaultOnEntry, SiteKind::jump, nullptr);
    found.slot.key = address;
    if (const Module* module = found.module;
        module != nullptr && module->is_in_copy(address) && module->graph().potentials.size != 0) {
      const abi::Position position = abi::find_copy(module->graph(), module->offset_of(address));
      found.slot.step = position ? static_cast<i32>(-abi::uncharged_at(module->graph(), position)) : 0;
    }
    if (site.table == 0) list_as_used(window, abi::kInterruptionsSite);
    slot = insert_slot(window, site, found.slot);
  }
  window.get<Slot>(slot).count += change;
}

i32 cross(Thread& thread, u64 place, i64 change) {
  if (place == 0) return 0;
  const Window& window = *thread.window;
  u32 known = find_slot(window, window.header().interruptions, place);
  if (known == 0) {
    const Lock lock;
    note_interruption(thread, place, 0);
    known = find_slot(window, window.header().interruptions, place);
  }
  Slot& slot = window.get<Slot>(known != 0 ? known : kScratchSlot);
  slot.count += change;
  charge(thread, -change * slot.step);
  return -slot.step;
}

u64 enter_by_no_edge(Thread& thread, u64 address, u64 rsp, bool has_switched) {
  if (address == 0) return 0;
  const Resolution found = resolve(address, SiteKind::jump, nullptr);
  const bool is_foreign = found.slot.target.arrival == Arrival::foreign;
  if (is_foreign && !is_vdso(found)) want_trampolines();
  note_interruption(thread, address, -1);
  if (!is_foreign) arrive(thread, rsp, found.destination, {.has_switched = has_switched});
  charge(thread, found.slot.step);
  return found.slot.destination;
}

u64 return_address_in_copy(u64 address) { return resolve(address, SiteKind::to_copy, nullptr).slot.destination; }

u32 link_to_entry(Window& window, const FrameLink& link) {
  abi::Site& table = window.header().links;
  // The table hashes the low half of a key.
  static_assert(FrameLink::restored_tail_call < 1 << 3);
  const u64 key = (u64{link.site} << 33 | u64{link.kind} << 30 | link.frame) + link.site * 31 % (1 << 28);
  if (const u32 slot = find_slot(window, table, key)) return window.get<Slot>(slot).step;
  const u32 offset = allocate(window, sizeof link);
  if (offset == 0) return 0;
  window.get<FrameLink>(offset) = link;
  insert_slot(window, table, {key, 0, 0, static_cast<i32>(offset), abi::Target()});
  return offset;
}

void forget_targets(Window& window, u64 begin, u64 end) {
  const auto forget = [&](u64& key, abi::Target target) {
    const u64 address = key & ~abi::kFaultOnEntry;
    if (address < begin || address >= end || address == 0) return;
    publish(key, abi::kStaleKey | (key & abi::kFaultOnEntry) |
                     (address - code_record(target.code).base) % abi::kFaultOnEntry);
  };
  for (u32 used = window.header().last_site; used != 0; used = window.get<abi::UsedSite>(used).previous) {
    abi::Site& site = window.get<abi::Site>(window.get<abi::UsedSite>(used).site);
    forget(site.key, site.target);
    for (Slots table = slots_of(window, site); table.count != 0; table = slots_before(window, table)) {
      for (Slot& slot : table) forget(slot.key, slot.target);
    }
  }
}

void forget_targets(u64 begin, u64 end) {
  for (Window* window = process().windows; window != nullptr; window = window->next)
    forget_targets(*window, begin, end);
}

}  // namespace tally::runtime
