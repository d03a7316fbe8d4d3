// Gives every fragment, table and counter its address, and fills in the fields that refer to them.
//
//   the original image | words and state (writable) | the runtime, the copy (code) | tables (read-only)
#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "base/support/error.h"
#include "base/support/parallel.h"
#include "native/rewrite/job.h"
#include "native/runtime/image.h"

namespace tally::rewrite {
namespace {

constexpr u64 kFunctionAlignment = 16;
constexpr u64 kMaxAddress = (u64{1} << 31) - 1;

u32 checked_address(u64 address) {
  if (address > kMaxAddress) fail("its copy would lie more than 2 GiB from its code");
  return static_cast<u32>(address);
}

// The functions that ran come first, the densest at the front, so that hot code fills few pages.
std::vector<u32> function_order(const Job& job) {
  std::vector<float> density(job.code.size());
  for (size_t i = 0; i < density.size() && !job.options.heat.empty(); i++) {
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
  const u64 first_site = align_up(u64{job.plan.counters} * sizeof(u64), 64);
  // Frames are numbered from the area's start, so it has at least a byte for each function.
  const u64 size = align_up(std::max<u64>(first_site + sites * TALLY_SLOT_SIZE, job.code.size()), cfg::kPageSize);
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

// The file keeps the distance between offsets and addresses that its first segment has, since programs find their
// headers by it. A stand-alone copy also keeps its symbols and debug info, and so must start beyond them.
u64 first_free_address(const Job& job) {
  const cfg::Image& image = job.program.image;
  u64 end = image.size;
  for (const Elf64_Phdr& segment : image.file.segments()) {
    if (segment.p_type == PT_LOAD) end = std::max(end, segment.p_offset + segment.p_filesz);
  }
  return align_up(job.has(abi::kStandsAlone) ? std::max<u64>(end, image.file.bytes().size()) : end, cfg::kPageSize);
}

i64 value_of(const Job& job, const FunctionCode& code, const x86::Fixup& fixup) {
  const Layout& layout = job.layout;
  switch (static_cast<Target>(fixup.kind)) {
    case kOriginal: return static_cast<i32>(fixup.id);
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
    case kFrame: return layout.area + fixup.id;
    case kLabel: break;
  }
  fail("a label of its copy was left unbound");
}

}  // namespace

u32 Job::door_address(u32 block) const {
  const FunctionCode& owner = code[program.blocks[block].function];
  return owner.side.address + std::ranges::lower_bound(owner.doors, block, {}, &Door::block)->offset;
}

void lay_out_code(Job& job) {
  Layout& layout = job.layout;
  layout.state.begin = checked_address(first_free_address(job));
  layout.state.end =
      checked_address(align_up(layout.state.begin + count_words(job) * sizeof(u64) + TALLY_STATE_SIZE, cfg::kPageSize));
  layout.runtime = layout.state.end;
  layout.copy.begin = checked_address(align_up(layout.runtime + runtime::image().size() + 1, 64));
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
      const u32 address = job.open_address(target);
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
  checked_address(job.layout.end + (job.program.image.is_relocatable || job.program.image.base > kMaxAddress / 2
                                        ? 0
                                        : job.program.image.base));
  parallel_for(job.code.size(), [&](size_t i) {
    FunctionCode& code = job.code[i];
    for (Fragment* fragment : {&code.main, &code.side}) {
      for (const x86::Fixup& fixup : std::exchange(fragment->code.fixups, {})) {
        const i64 origin = fixup.end_distance < 0 ? 0 : fragment->address + fixup.offset + 4 + fixup.end_distance;
        const auto field = static_cast<u32>(value_of(job, code, fixup) + fixup.addend - origin);
        std::memcpy(fragment->code.bytes.data() + fixup.offset, &field, sizeof field);
      }
    }
  });
}

}  // namespace tally::rewrite
