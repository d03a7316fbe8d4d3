#include "native/rewrite/model_probes.h"

#include <bit>
#include <utility>

#include "binary/x86/opcodes.h"

namespace tally::rewrite {

using namespace x86;  // for the registers
using namespace opcodes;
using abi::ManyAccesses;
using abi::ModelEvent;
using abi::ModelWindow;

namespace {

constexpr u8 kOrExtension = 1;
constexpr u8 kAndExtension = 4;
constexpr u32 kFsBase = TALLY_MODEL + offsetof(ModelWindow, fs_base);
constexpr u32 kHistory = TALLY_MODEL + offsetof(ModelWindow, history);

bool uses(const Memory& address, Register reg) { return address.base == reg || address.index == reg; }

ModelEvent event_at(const ProbePlace& place, ModelEvent::Kind kind, u32 detail = 0) {
  return {kind, place.instruction % 256, detail % (1 << 16)};
}

u32 size_bits(u8 size) { return std::countr_zero(size) % 4; }

}  // namespace

bool ModelProbes::is_in_line(u32 block) const {
  return !style_.is_plain && (job_.options.frequencies.empty() || job_.plan.blocks[block].has(abi::kIsHot));
}

// Calls `write(reg, address, is_first)` with a register that it may overwrite, with the address as it is meanwhile, and
// with whether its code starts the sequence. To save the flags takes rax.
template <typename Write>
void ModelProbes::with_register(const ProbePlace& place, Memory address, bool saves_flags, const Write& write) {
  const bool is_dead = place.dead != kNoRegister && !uses(address, place.dead) && (!saves_flags || place.dead != rax);
  const Register reg = is_dead ? place.dead : !uses(address, rcx) ? rcx : !uses(address, rdx) ? rdx : rsi;
  const bool moves_rsp = (!is_dead || saves_flags) && sequences_.is_red_zone_live();
  const u32 frame = moves_rsp ? writer_.frame_unknown() : 0;
  if (moves_rsp) out().move_rsp(-TALLY_RED_ZONE);
  if (moves_rsp && address.base == rsp) address.displacement += TALLY_RED_ZONE;
  if (!is_dead) out().with_memory(kStore, reg, at(rsp, -8));
  if (saves_flags) {
    out().with_memory(kStore, rax, at(rsp, -16));
    out().append({0x9f, 0x0f, 0x90, 0xc0});  // lahf; seto al
  }
  write(reg, address, is_dead && !saves_flags);
  if (saves_flags) {
    out().append({0x04, 0x7f, 0x9e});  // add al, 127; sahf
    out().with_memory(kLoad, rax, at(rsp, -16));
  }
  if (!is_dead) out().with_memory(kLoad, reg, at(rsp, -8));
  if (!moves_rsp) return;
  out().move_rsp(TALLY_RED_ZONE);
  writer_.frame_as_at(frame);
}

// These two leave the flags alone.
void ModelProbes::add_terms(Register to, const Memory& address) {
  const bool has_base = address.base != kNoRegister;
  if (address.index != kNoRegister || !has_base) {
    out().with_memory(kLoadAddress, to, {to, address.index, address.scale, has_base ? 0 : address.displacement});
  }
  if (has_base) out().with_memory(kLoadAddress, to, {address.base, to, 1, address.displacement});
}

void ModelProbes::load_address(Register to, const Memory& address, u32 target) {
  if (address.base == kRip) {
    const Reference original{kOriginal, target};
    out().with_memory(kLoadAddress, to, {.base = kRip}, &original);
  } else if (address.segment_prefix == 0) {
    out().with_memory(kLoadAddress, to, address);
  } else {
    out().with_memory(kLoad, to, in_window(kFsBase));
    add_terms(to, address);
  }
}

template <typename Push>
void ModelProbes::call_model(ModelEvent event, const Push& push_value) {
  const u32 frame = writer_.frame_unknown();
  out().move_rsp(-TALLY_RED_ZONE);
  push_value();
  out().push({kNumber, std::bit_cast<u32>(event)});
  out().call(routine(event.kind <= ModelEvent::modify  ? abi::Routine::simulate_data
                     : event.kind == ModelEvent::fetch ? abi::Routine::simulate_fetch
                                                       : abi::Routine::simulate_branch));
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
  const u32 set = line % (1U << style_.fetch_set_bits);
  const auto call = [=, this] { call_model(event_at(place, ModelEvent::fetch, set), [&] { out().push(tag); }); };
  if (place.live != 0 || !is_in_line(place.block)) return call();
  out().with_memory({0x81, false}, kCompareExtension,
                    in_window(TALLY_MODEL + offsetof(ModelWindow, recent_fetches) + set * sizeof(u32)));
  out().absolute(tag);
  writer_.bind(divert(kNotEqual, place.block, call));
}

//     lea rcx, [ADDRESS]
//     and ecx, THE_BITS_OF_THE_SET
//     mov rcx, gs:[rcx + recent_data]
//     lea rcx, [rcx + ADDRESS]           the offset from the set's most recently used line
//     cmp rcx, LINE - SIZE
//     ja update
void ModelProbes::access(const ProbePlace& place, const MemoryAccess& access, u32 target) {
  constexpr u32 kRecent = TALLY_MODEL + offsetof(ModelWindow, recent_data);
  const u32 line = 1U << style_.data_line_bits;
  const u32 set_mask = (line << style_.data_set_bits) - line;
  const ModelEvent event = event_at(place, static_cast<ModelEvent::Kind>(access.kind), access.size);
  const bool is_tested =
      is_in_line(place.block) && access.size <= line && (place.live == 0 || !uses(access.address, rax));
  with_register(place, access.address, is_tested && place.live != 0, [&](Register reg, Memory address, bool is_first) {
    const auto call = [=, this] {
      load_address(reg, address, target);
      call_model(event, [&] { out().push(reg); });
    };
    // Prefixes with no effect, which make the first instruction long enough.
    const bool is_short = address.base < kRip && address.segment_prefix == 0 && std::in_range<i8>(address.displacement);
    if (is_first && is_short) out().append({0x2e, 0x2e});
    if (!is_tested) return call();
    load_address(reg, address, target);
    if (address.base == kRip) {
      out().with_memory(kAdd, reg, in_window(kRecent + (target & set_mask)));
    } else {
      out().with_register({0x81, false}, kAndExtension, reg);
      out().append32(set_mask);
      out().with_memory(kLoad, reg, in_window(kRecent, reg));
      if (address.segment_prefix != 0) out().with_memory(kAdd, reg, in_window(kFsBase));
      add_terms(reg, address);
    }
    out().with_constant(kCompareExtension, reg, static_cast<i32>(line - access.size));
    writer_.bind(divert(kAbove, place.block, call));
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
  with_register(place, {}, place.live != 0, [&](Register reg, const Memory&, bool) {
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
  });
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
  if (target.kind != TargetOperand::in_register || place.live != 0 || !is_in_line(place.block)) return call();
  out().with_memory(kCompare, target.reg,
                    in_window(TALLY_MODEL + offsetof(ModelWindow, indirect_targets) + address % 512 * sizeof(u64)));
  writer_.bind(divert(kNotEqual, place.block, call));
}

}  // namespace tally::rewrite
