// Gives every fragment, table and counter its address, and fills in the fields that refer to them.
//
//   the original image | words and state (writable) | the runtime, the copy (code) | tables (read-only)
#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "base/support/error.h"
#include "base/support/parallel.h"
#include "native/rewrite/job.h"
#include "native/runtime/image.h"

namespace tally::rewrite {
namespace {

constexpr u64 kFunctionAlignment = 16;

// The functions that ran come first, the densest at the front, so that hot code fills few pages.
std::vector<u32> function_order(const Job& job) {
  std::vector<float> density(job.code.size());
  for (size_t i = 0; i < density.size() && !job.options.frequencies.empty(); i++) {
    const cfg::Function& function = job.program.functions[i];
    for (u32 block = function.first_block; block < function.end_block; block++) {
      if (!job.plan.blocks[block].has(abi::kIsHot)) continue;
      density[i] += job.plan.details[block].weight.runs * static_cast<float>(job.plan.blocks[block].instructions);
    }
    density[i] /= static_cast<float>(job.code[i].main.code.bytes.size() + 1);
  }
  std::vector<u32> order(density.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](u32 a, u32 b) { return density[a] > density[b]; });
  return order;
}

void place_fragments(Job& job) {
  Layout& layout = job.layout;
  u64 address = layout.copy.begin;
  const std::vector<u32> order = function_order(job);
  for (Fragment FunctionCode::* part : {&FunctionCode::main, &FunctionCode::side}) {
    for (const u32 function : order) {
      Fragment& fragment = job.code[function].*part;
      if (fragment.code.bytes.empty()) continue;
      fragment.address = checked_address(part == &FunctionCode::main ? align_up(address, kFunctionAlignment) : address);
      // A call that ends a fragment must not return to the start of the next.
      address = fragment.address + fragment.code.bytes.size() + 1;
      layout.fragments.push_back(&fragment);
    }
  }
  layout.copy.end = checked_address(address);
  for (u32 block = 0; block < job.plan.blocks.size(); block++) {
    const FunctionCode& code = job.code[job.program.blocks[block].function];
    job.plan.blocks[block].copy += (job.plan.details[block].is_out_of_line ? code.side : code.main).address;
  }
}

void place_area(Job& job) {
  Layout& layout = job.layout;
  u64 sites = 1;
  for (FunctionCode& code : job.code) {
    code.first_site = static_cast<u32>(sites);
    sites += code.sites.size();
  }
  // Frames and call sites are numbered from the area's start, and must not be mistaken for sites.
  // So are the lines of code that the cache model fetches.
  const Style& style = job.options.style;
  const u64 lines = style.simulates() ? (job.program.image.code.back().end >> style.fetch_line_bits) + 2 : 0;
  const u64 first_site = align_up(std::max({u64{job.plan.counters} * sizeof(u64), job.plan.blocks.size(), lines}), 64);
  const u64 size = align_up(first_site + sites * TALLY_SLOT_SIZE, cfg::kPageSize);
  const u64 room = job.has(abi::kIsProgram) ? TALLY_LIBRARIES - TALLY_PROGRAM_AREA : (TALLY_HEAP - TALLY_LIBRARIES) / 2;
  if (size > room) fail("it needs {} MiB of counters; the limit is {} MiB", size >> 20, room >> 20);
  layout.sites = static_cast<u32>(first_site);
  layout.area_size = static_cast<u32>(size);
  layout.area = job.has(abi::kIsProgram) ? TALLY_PROGRAM_AREA
                : job.options.place_area ? job.options.place_area(layout.area_size)
                                         : TALLY_LIBRARIES;
}

// A table of absolute addresses in a file that can load anywhere must be filled when the module registers.
bool needs_words(const Job& job, const cfg::JumpTable& table) {
  return !table.is_relative && job.program.image.is_relocatable;
}

// Calls `visit(table index, first user)`; sites that share a table share its shadow.
template <typename Visit>
void for_each_table(const Job& job, const Visit& visit) {
  std::map<std::tuple<u32, size_t, bool>, u32> first_users;
  for (const cfg::Block& block : job.program.blocks) {
    if (block.table == cfg::kNone) continue;
    const cfg::JumpTable& table = job.program.tables[block.table];
    visit(block.table,
          first_users.try_emplace({table.address, table.targets.size(), table.is_relative}, block.table).first->second);
  }
}

u64 count_words(const Job& job) {
  u64 words = 0;
  for_each_table(job, [&](u32 index, u32 first_user) {
    const cfg::JumpTable& table = job.program.tables[index];
    words +=
        (table.base_is_known ? 0 : 1) + (index == first_user && needs_words(job, table) ? table.targets.size() : 0);
  });
  return words;
}

i64 value_of(const Job& job, const FunctionCode& code, const x86::Fixup& fixup) {
  const Layout& layout = job.layout;
  switch (static_cast<Target>(fixup.kind)) {
    case kOriginal: return job.program.image.room_below != 0 ? i64{fixup.id} : static_cast<i32>(fixup.id);
    case kNumber: return fixup.id;
    case kMainCode: return code.main.address;
    case kSideCode: return code.side.address;
    case kBlockBody: return job.plan.blocks[fixup.id].copy;
    case kBlockCalled: return job.plan.blocks[fixup.id].copy - job.entry_lengths[fixup.id];
    case kRoutine: return layout.runtime + runtime::routine(static_cast<abi::Routine>(fixup.id));
    case kTableGuard: return layout.tables[fixup.id].guard;
    case kTableShadow: {
      const cfg::JumpTable& table = job.program.tables[fixup.id];
      return i64{layout.tables[fixup.id].shadow} - table.address + table.operand.displacement;
    }
    case kImageEnd: return layout.end;
    case kCounter: return layout.area + i64{fixup.id} * static_cast<i64>(sizeof(u64));
    case kSite: return layout.area + layout.sites + i64{code.first_site + fixup.id} * TALLY_SLOT_SIZE;
    case kCallSite: return layout.area + fixup.id;
    case kLabel: break;
  }
  throw std::logic_error("a label of the copy was left unbound");
}

}  // namespace

u32 Job::door_address(u32 block) const {
  const FunctionCode& owner = code[program.blocks[block].function];
  return owner.side.address + std::ranges::lower_bound(owner.doors, block, {}, &Door::block)->offset;
}

void lay_out_code(Job& job) {
  Layout& layout = job.layout;
  static_cast<Placement&>(layout) =
      place_runtime(job.program.image.file, job.program.image, job.flags, count_words(job));
  place_fragments(job);
  layout.data = checked_address(align_up(layout.copy.end, cfg::kPageSize));
  place_area(job);
}

void write_shadow_tables(Job& job, ByteWriter& out) {
  Layout& layout = job.layout;
  const auto next_word = [&] { return layout.state.begin + static_cast<u32>(layout.words.size() * sizeof(u64)); };
  layout.tables.resize(job.program.tables.size());
  for_each_table(job, [&](u32 index, u32 first_user) {
    const cfg::JumpTable& table = job.program.tables[index];
    TableLayout& place = layout.tables[index];
    if (!table.base_is_known) {
      place.guard = next_word();
      layout.words.push_back(table.address - table.operand.displacement);
    }
    place.shadow = layout.tables[first_user].shadow;
    if (index != first_user) return;
    out.pad_to(sizeof(u64));
    place.shadow = needs_words(job, table) ? next_word() : checked_address(layout.data + out.size());
    for (const u32 target : table.targets) {
      const u32 address = job.plan.blocks[target].copy;
      if (needs_words(job, table)) {
        layout.words.push_back(address);
      } else if (table.is_relative) {
        out.write(address - table.address);
      } else {
        out.write(job.program.image.base + address);
      }
    }
  });
}

void resolve_fixups(Job& job) {
  const cfg::Image& image = job.program.image;
  // Code at a fixed address may have the address of a table as a 32-bit constant.
  checked_address(job.layout.end + (image.is_relocatable || image.base >= u64{1} << 30 ? 0 : image.base));
  if (image.room_below != 0 && job.layout.end > image.room_below)
    fail("its data leaves no room for a copy within 2 GiB of its code");
  parallel_for(job.code.size(), [&](size_t i) {
    FunctionCode& code = job.code[i];
    for (Fragment* fragment : {&code.main, &code.side}) {
      for (const x86::Fixup& fixup : std::exchange(fragment->code.fixups, {})) {
        const i64 origin = fixup.end_distance < 0 ? 0 : fragment->address + fixup.offset + 4 + fixup.end_distance;
        const i64 value = value_of(job, code, fixup) + fixup.addend - origin;
        // Data that the original only just reaches is out of reach for a copy below it.
        if (image.room_below != 0 && fixup.kind == kOriginal && fixup.id < image.size)
          checked_address(std::max<i64>(value, 0));
        const auto field = static_cast<u32>(value);
        std::memcpy(fragment->code.bytes.data() + fixup.offset, &field, sizeof field);
      }
    }
  });
}

}  // namespace tally::rewrite
