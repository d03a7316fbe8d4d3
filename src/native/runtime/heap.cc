// Only the outermost call allocates, since `new` calls malloc. Any call may free, since only blocks that the outermost
// has returned are in the table. A block leaves the table before the allocator gets it back, and enters it after the
// allocator has handed it out, so two threads never have the same address there.
#include "native/runtime/heap.h"

#include <linux/mman.h>

#include "native/runtime/accounts.h"
#include "native/runtime/call_tree.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/frames.h"

namespace tally::runtime {

using abi::Account;
using LiveBlock = Allocation::LiveBlock;

// The live blocks, in a hash table with linear probing that is at most half full.
struct Heap {
  LiveBlock* slots;
  u64 mask;
  u64 blocks;
  u64 bytes;

  // Neighbours in the heap are neighbours here, which saves cache misses.
  u64 home_of(u64 address) const { return (((address >> 8) * kMixIncrement >> 28) + (address >> 5) % 8) & mask; }

  LiveBlock& slot_for(u64 address) const {
    u64 index = home_of(address);
    while (slots[index].address != address && slots[index].address != 0) index = (index + 1) & mask;
    return slots[index];
  }
  u64 table_size() const { return (mask + 1) * sizeof(LiveBlock); }
};

namespace {

bool make_room(Heap& heap) {
  constexpr u64 kFirstSlots = 1 << 12;
  if (2 * heap.blocks < heap.mask) return true;
  const Heap old = heap;
  const u64 slots = greatest(2 * (old.mask + 1), kFirstSlots);
  const i64 memory = sys(__NR_mmap, 0, slots * sizeof(LiveBlock), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE, -1, 0);
  if (memory < 0) return heap.blocks + 1 < heap.mask;
  heap.slots = at<LiveBlock>(memory);
  heap.mask = slots - 1;
  for (u64 i = 0; old.slots != nullptr && i <= old.mask; i++) {
    if (old.slots[i].address != 0) heap.slot_for(old.slots[i].address) = old.slots[i];
  }
  if (old.slots != nullptr) sys(__NR_munmap, old.slots, old.table_size());
  return true;
}

void change_live_bytes(Heap& heap, Account& account, u64 change) {
  abi::ProcessRecord& record = *process().record;
  account.values[Account::kLiveAtPeak] = abi::bytes_at_peak(account, record.peak_number);
  account.values[Account::kPeakNumber] = record.peak_number;
  account.values[Account::kLive] += change;
  heap.bytes += change;
  if (heap.bytes <= record.heap_peak) return;
  record.heap_peak = heap.bytes;
  record.peak_number++;
}

// Returns an empty block if the address is not in the table.
LiveBlock remove_block(u64 address) {
  Heap* const heap = process().heap;
  if (heap == nullptr || heap->slots == nullptr) return {};
  u64 hole = &heap->slot_for(address) - heap->slots;
  const LiveBlock block = heap->slots[hole];
  if (block.address == 0) return {};
  for (u64 next = (hole + 1) & heap->mask; heap->slots[next].address != 0; next = (next + 1) & heap->mask) {
    if (((next - heap->home_of(heap->slots[next].address)) & heap->mask) < ((next - hole) & heap->mask)) continue;
    heap->slots[hole] = heap->slots[next];
    hole = next;
  }
  heap->slots[hole].address = 0;
  heap->blocks--;
  change_live_bytes(*heap, *block.account, -block.size);
  return block;
}

void add_block(const LiveBlock& block) {
  Heap*& heap = process().heap;
  if (heap == nullptr) heap = static_cast<Heap*>(allocate_private(sizeof *heap));
  if (heap == nullptr || !make_room(*heap)) return note_loss();
  LiveBlock& slot = heap->slot_for(block.address);
  // It was freed in a way that has no hook, as when an allocator drops a whole arena.
  if (slot.address != 0) change_live_bytes(*heap, *slot.account, -slot.size);
  if (slot.address == 0) heap->blocks++;
  slot = block;
  change_live_bytes(*heap, *block.account, block.size);
}

// The allocation is charged to the function that asked for it, at its call.
Account* callers_account(Thread& thread) {
  Window& window = *thread.window;
  const abi::Node* callee = &window.node(thread.header().node);
  while (window.node(callee->parent()).has(abi::Node::kIsStub)) callee = &window.node(callee->parent());
  const u32 caller = is_function(window.node(callee->parent())) ? callee->parent() : thread.header().node;
  if (Account* known = find_account(window, Account::heap, caller, callee->key)) return known;
  const u32 site = caller == callee->parent() ? facts_of(window, callee->key).site : 0;
  return add_account(window, {0, caller, callee->key, site, 0, Account::kLastInstruction, Account::heap});
}

}  // namespace

void enter_allocator(Thread& thread, const Registers& r, abi::Allocator shape) {
  const u64 arguments[8] = {0, r.rdi, r.rsi, r.rdx, r.rcx};
  Allocation& call = thread.allocation;
  LiveBlock freed{};
  if (arguments[shape.freed] != 0) {
    const Lock lock;
    freed = remove_block(arguments[shape.freed]);
  }
  if (shape.size == 0 || call.sp != 0) return;
  const u64 size = shape.is_text != 0 ? length_of(at<char>(arguments[shape.size])) + 1 : arguments[shape.size];
  call = {r.rsp(), size * (shape.count != 0 ? arguments[shape.count] : 1), arguments[shape.result],
          callers_account(thread), freed};
  process().watches_frames = true;
}

void leave_allocator(Thread& thread, bool has_returned, u64 result) {
  Allocation& call = thread.allocation;
  call.sp = 0;
  if (call.result_place != 0) result = has_returned && static_cast<u32>(result) == 0 ? *at<u64>(call.result_place) : 0;
  const Lock lock;
  if (!has_returned || result == 0) {
    // A realloc that fails keeps the old block, unless it was asked for no bytes.
    if (call.freed.address != 0 && call.size != 0) add_block(call.freed);
  } else if (call.account != nullptr) {
    call.account->values[Account::kAllocations]++;
    call.account->values[Account::kBytes] += call.size;
    add_block({result, call.size, call.account});
  }
}

void forget_live_blocks() {
  Heap* const heap = process().heap;
  if (heap == nullptr) return;
  if (heap->slots != nullptr) sys(__NR_munmap, heap->slots, heap->table_size());
  *heap = {};
}

}  // namespace tally::runtime
