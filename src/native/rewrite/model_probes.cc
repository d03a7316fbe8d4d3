#include "native/rewrite/model_probes.h"

#include <array>
#include <bit>
#include <utility>

#include "binary/x86/opcodes.h"

namespace tally::rewrite {

using namespace x86;  // for the registers
using namespace opcodes;
using abi::FirstLevelCache;
using abi::ManyAccesses;
using abi::ModelEvent;
using abi::ModelWindow;

namespace {

constexpr u32 kClock = TALLY_MODEL + offsetof(ModelWindow, clock);
constexpr u32 kFsBase = TALLY_MODEL + offsetof(ModelWindow, fs_base);
constexpr u32 kHistory = TALLY_MODEL + offsetof(ModelWindow, history);

// They make an instruction with a short address long enough to start a sequence.
constexpr std::array<u8, 2> kIdlePrefixes{0x2e, 0x2e};

bool is_short(const Memory& address) {
  return address.base < kRip && address.segment_prefix == 0 && std::in_range<i8>(address.displacement);
}

ModelEvent event_at(const ProbePlace& place, ModelEvent::Kind kind, u32 detail = 0) {
  return {kind, static_cast<u8>(place.instruction), static_cast<u16>(detail)};
}

abi::Routine routine_for(ModelEvent::Kind kind) {
  switch (kind) {
    case ModelEvent::fetch: return abi::Routine::simulate_fetch;
    case ModelEvent::taken:
    case ModelEvent::not_taken: return abi::Routine::simulate_branch;
    case ModelEvent::indirect: return abi::Routine::simulate_indirect_branch;
    default: return abi::Routine::simulate_data;
  }
}

u32 size_bits(u8 size) { return std::countr_zero(size) % 4; }

}  // namespace

bool ModelProbes::is_in_line(u32 block) const {
  return !style_.is_plain && (job_.options.frequencies.empty() || job_.plan.gets_long_code(block));
}

// Calls `write(registers, rsp_moved_by)` with kCount registers that it may overwrite, and that still have the program's
// values. None is rax while the flags are live.
template <size_t kCount, typename Write>
void ModelProbes::with_registers(const ProbePlace& place, const Write& write) {
  const cfg::RegisterSet dead = place.dead & ~(place.live != 0 ? 1U << rax : 0);
  const bool uses_stack = std::popcount(dead) < static_cast<int>(kCount) || place.live != 0;
  const i32 moved = uses_stack && sequences_.is_red_zone_live() ? TALLY_RED_ZONE : 0;
  std::array<Register, kCount> registers{};
  cfg::RegisterSet taken = 0;
  for (Register& reg : registers) {
    const u32 choice = (dead & ~taken) != 0 ? dead : 1U << rcx | 1U << rdx;
    reg = static_cast<Register>(std::countr_zero(choice & ~taken));
    taken |= 1U << reg;
  }
  const auto move_live_ones = [&](Opcode opcode) {
    for (size_t i = 0; i < kCount; i++) {
      if ((dead & 1U << registers[i]) == 0)
        out().with_memory(opcode, registers[i], at(rsp, -16 - 8 * static_cast<i32>(i)));
    }
  };
  const u32 frame = moved != 0 ? writer_.frame_unknown() : 0;
  if (moved != 0) out().move_rsp(-moved);
  move_live_ones(kStore);
  write(registers, moved);
  move_live_ones(kLoad);
  if (moved == 0) return;
  out().move_rsp(moved);
  writer_.frame_as_at(frame);
}

// Only within with_registers().
template <typename Write>
void ModelProbes::with_flags_kept(bool are_live, const Write& write) {
  if (!are_live) return write();
  out().with_memory(kStore, rax, at(rsp, -8));
  out().append({0x9f, 0x0f, 0x90, 0xc0});  // lahf; seto al
  write();
  out().append({0x04, 0x7f, 0x9e});  // add al, 127; sahf
  out().with_memory(kLoad, rax, at(rsp, -8));
}

void ModelProbes::load_address(Register to, Memory address, u32 target) {
  const Reference original{kOriginal, target};
  if (address.base == kRip) return out().with_memory(kLoadAddress, to, {.base = kRip}, &original);
  address.segment_prefix = 0;
  if (is_short(address)) out().append(kIdlePrefixes);
  out().with_memory(kLoadAddress, to, address);
}

void ModelProbes::note_use(u32 block, Register scratch, Memory entry) {
  const bool is_first = std::exchange(clocked_block_, block) != block;
  uses_in_block_ = is_first ? 0 : uses_in_block_ + 1;
  out().with_memory(kLoad, scratch, in_window(kClock));
  out().with_constant(kAddExtension, scratch, is_first ? ModelWindow::kTick : uses_in_block_);
  if (is_first) out().with_memory(kStore, scratch, in_window(kClock));
  entry.displacement += offsetof(FirstLevelCache::Entry, last_use);
  out().with_memory(kStore, scratch, entry);
}

template <typename Push>
void ModelProbes::call_model(ModelEvent event, const Push& push_value) {
  const u32 frame = writer_.frame_unknown();
  out().move_rsp(-TALLY_RED_ZONE);
  push_value();
  out().push({kNumber, std::bit_cast<u32>(event)});
  out().call(routine(routine_for(event.kind)));
  writer_.frame_as_at(frame);
}

Label ModelProbes::divert(Condition condition, u32 block, std::function<void()> write) {
  const Label stub = writer_.new_label(Place::side);
  const Label back = writer_.new_label(writer_.place());
  out().jump(condition, writer_.reference(stub));
  writer_.defer(stub, [=, this, write = std::move(write)] {
    writer_.span(abi::Span::leaving, block);
    writer_.frame_as_at(cfg::kNone);
    writer_.note("updates the cache model");
    write();
    writer_.jump(kAlways, back);
  });
  return back;
}

void ModelProbes::fetch(const ProbePlace& place, u32 line) {
  const Reference tag{kCallSite, line};
  const auto call = [=, this] { call_model(event_at(place, ModelEvent::fetch), [&] { out().push(tag); }); };
  if (place.live != 0 || !is_in_line(place.block)) return call();
  const Memory home = in_window(TALLY_MODEL + offsetof(ModelWindow, fetches) +
                                line % FirstLevelCache::kMaxLines * sizeof(FirstLevelCache::Entry));
  out().with_memory({0x81, false}, kCompareExtension, home);
  out().absolute(tag);
  const Label updated = divert(kNotEqual, place.block, call);
  with_registers<1>(place, [&](const auto& registers, i32) { note_use(place.block, registers[0], home); });
  writer_.bind(updated);
}

//     lea rcx, [ADDRESS]
//     mov edx, ecx
//     shr edx, 2
//     and edx, ALL_HOMES
//     add rcx, gs:[rdx + tag]           the offset from the line that is there
//     cmp rcx, LINE - SIZE
//     ja update
//     mov rcx, gs:[clock]
//     add rcx, NUMBER_IN_BLOCK
//     mov gs:[rdx + last_use], rcx
void ModelProbes::access(const ProbePlace& place, const MemoryAccess& access, u32 target) {
  constexpr u32 kEntryBits = std::countr_zero(sizeof(FirstLevelCache::Entry));
  const u32 line = 1U << style_.data_line_bits;
  const ModelEvent event = event_at(place, static_cast<ModelEvent::Kind>(access.kind), access.size);
  const auto call = [=, this](Register address) { call_model(event, [&] { out().push(address); }); };
  const auto with_address = [&](Register to, i32 moved, const auto& write) {
    Memory address = access.address;
    if (address.base == rsp) address.displacement += moved;
    load_address(to, address, target);
    with_flags_kept(place.live != 0, [&] {
      if (address.segment_prefix != 0) out().with_memory(kAdd, to, in_window(kFsBase));
      write();
    });
  };
  if (!is_in_line(place.block) || access.size > line) {
    return with_registers<1>(place, [&](const auto& registers, i32 moved) {
      with_address(registers[0], moved, [&] { call(registers[0]); });
    });
  }
  with_registers<2>(place, [&](const auto& registers, i32 moved) {
    const Register offset = registers[0];
    const Register index = registers[1];
    with_address(offset, moved, [&] {
      const Memory home = in_window(TALLY_MODEL + offsetof(ModelWindow, data), index);
      out().with_register(narrow(kLoad), index, offset);
      out().with_register({0xc1, false}, kShiftRightExtension, index);
      out().append({static_cast<u8>(style_.data_line_bits - kEntryBits)});
      out().with_register({0x81, false}, kAndExtension, index);
      out().append32((FirstLevelCache::kMaxLines - 1) << kEntryBits);
      out().with_memory(kAdd, offset, home);
      out().with_constant(kCompareExtension, offset, static_cast<i32>(line - access.size));
      const Label updated = divert(kAbove, place.block, [=, this] {
        out().with_memory(kSubtract, offset, home);
        call(offset);
      });
      note_use(place.block, offset, home);
      writer_.bind(updated);
    });
  });
}

void ModelProbes::repeated(const ProbePlace& place, const RepeatedAccess& access) {
  const ManyAccesses accesses{.kind = static_cast<ManyAccesses::Kind>(access.kind),
                              .instruction = place.instruction % 256,
                              .size_bits = size_bits(access.size),
                              .runs_while_equal = access.runs_while_equal};
  sequences_.request(TALLY_REQUEST_MANY_ACCESSES, std::bit_cast<u32>(accesses));
}

void ModelProbes::vector(const ProbePlace& place, const VectorAccess& access) {
  constexpr i32 kSavedRax = sizeof(abi::VectorOperands);
  constexpr i32 kRoom = TALLY_RED_ZONE + kSavedRax + sizeof(u64);
  const auto operand = [&](u8 reg, u32 offset) {  // [rsp + offset]
    out().append({static_cast<u8>(0x84 | reg % 8 << 3), 0x24});
    out().append32(offset);
  };
  const auto store_vector = [&](u8 reg, u32 offset) {  // vmovdqu or vmovdqu64, of the whole register
    const auto evex = static_cast<u8>(0xf1 ^ (reg & 8) << 4 ^ (reg & 16));
    access.is_evex ? out().append({0x62, evex, 0xfe, 0x48, 0x7f})
                   : out().append({0xc5, reg < 8 ? u8{0xfe} : u8{0x7e}, 0x7f});
    operand(reg, offset);
  };
  const u32 frame = writer_.frame_unknown();
  out().move_rsp(-kRoom);
  out().with_memory(kStore, rax, at(rsp, kSavedRax));
  const Register base = access.address.base;
  out().with_memory(kLoadAddress, rax, at(base, access.address.displacement + (base == rsp ? kRoom : 0)));
  out().with_memory(kStore, rax, at(rsp, 0));
  out().with_memory(kLoad, rax, at(rsp, kSavedRax));
  store_vector(access.index_register, offsetof(abi::VectorOperands, indexes));
  if (access.is_evex) {
    out().append({0xc5, 0xf8, 0x91});  // kmovw
    operand(access.mask_register, offsetof(abi::VectorOperands, mask));
  } else {
    store_vector(access.mask_register, offsetof(abi::VectorOperands, mask));
  }
  const ManyAccesses accesses{access.is_write ? ManyAccesses::scatter : ManyAccesses::gather,
                              place.instruction % 256,
                              size_bits(access.size),
                              size_bits(access.address.scale),
                              (access.elements - 1U) % 16,
                              access.has_wide_indexes,
                              access.is_evex};
  sequences_.request(TALLY_REQUEST_MANY_ACCESSES, std::bit_cast<u32>(accesses));
  out().move_rsp(kRoom);
  writer_.frame_as_at(frame);
}

//     mov ecx, gs:[history]
//     or byte gs:[rcx + THIS_BRANCHS_COUNTERS], 1         or `and` with ~2, if it is not taken
//     jns mispredicted                                    or `js`
//     lea ecx, [rcx + rcx + IS_TAKEN]
//     and ecx, 127
//     mov gs:[history], ecx
void ModelProbes::branch(const ProbePlace& place, u32 address, bool is_taken) {
  constexpr u32 kHistories = 128;
  const ModelEvent event = event_at(place, is_taken ? ModelEvent::taken : ModelEvent::not_taken, address % 128);
  const auto call = [=, this] { call_model(event, [&] { out().push(rax); }); };
  if (!is_in_line(place.block)) return call();
  const auto predict = [&](Register reg) {
    out().with_memory(narrow(kLoad), reg, in_window(kHistory));
    out().with_memory(
        {0x80, false}, is_taken ? kOrExtension : kAndExtension,
        in_window(TALLY_MODEL + offsetof(ModelWindow, branch_counters) + address % 128 * kHistories, reg));
    out().append({is_taken ? abi::kSetIfTaken : static_cast<u8>(~abi::kClearedIfNotTaken)});
    const Label updated = divert(is_taken ? kNotSign : kSign, place.block, call);
    out().with_memory(narrow(kLoadAddress), reg, {reg, reg, 1, is_taken ? 1 : 0});
    out().with_constant(kAndExtension, reg, kHistories - 1);
    out().with_memory(narrow(kStore), reg, in_window(kHistory));
    writer_.bind(updated);
  };
  with_registers<1>(
      place, [&](const auto& registers, i32) { with_flags_kept(place.live != 0, [&] { predict(registers[0]); }); });
}

void ModelProbes::indirect_branch(const ProbePlace& place, u32 address, const TargetOperand& target) {
  const ModelEvent event = event_at(place, ModelEvent::indirect, address % 512);
  const auto call = [=, this] {
    call_model(event, [&] {
      const TargetOperand moved = target.below(TALLY_RED_ZONE);
      const Reference original{kOriginal, target.address};
      if (target.kind == TargetOperand::in_register) return out().push(target.reg);
      out().with_memory(kTransfer, kPushExtension, moved.memory, moved.memory.base == kRip ? &original : nullptr);
    });
  };
  if (place.live != 0 || !is_in_line(place.block)) return call();
  const Memory predicted =
      in_window(TALLY_MODEL + offsetof(ModelWindow, indirect_targets) + address % 512 * sizeof(u64));
  if (target.kind == TargetOperand::in_register) {
    out().with_memory(kCompare, target.reg, predicted);
  } else {
    with_registers<1>(place, [&](const auto& registers, i32 moved) {
      const Reference original{kOriginal, target.address};
      const Memory slot = target.below(moved).memory;
      if (is_short(slot)) out().append(kIdlePrefixes);
      out().with_memory(kLoad, registers[0], slot, slot.base == kRip ? &original : nullptr);
      out().with_memory(kCompare, registers[0], predicted);
    });
  }
  writer_.bind(divert(kNotEqual, place.block, call));
}

}  // namespace tally::rewrite
