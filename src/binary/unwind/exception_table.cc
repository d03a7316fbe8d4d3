#include "binary/unwind/exception_table.h"

#include <algorithm>

#include "base/support/error.h"

namespace tally::unwind {
namespace {

constexpr std::string_view kWhat = "its exception table";
constexpr u64 kMaxActionSteps = 1 << 22;

// The table states no size for its actions, types and specifications: they end where the last one in use does.
struct Extents {
  u64 actions = 0;
  u64 types = 0;
  u64 specifications = 0;
};

void measure_specification(Bytes specifications, u64 offset, Extents& extents) {
  ByteReader in(specifications, kWhat);
  in.seek(offset);
  for (u64 type = in.uleb(); type != 0; type = in.uleb()) extents.types = std::max(extents.types, type);
  extents.specifications = std::max(extents.specifications, in.position());
}

Extents measure(const std::vector<CallSite>& call_sites, Bytes actions, Bytes specifications) {
  Extents extents;
  u64 steps = 0;
  ByteReader in(actions, kWhat);
  for (const CallSite& site : call_sites) {
    if (site.action == 0) continue;
    for (in.seek(site.action - 1);;) {
      if (++steps > kMaxActionSteps) fail_damaged(kWhat);
      const i64 filter = in.sleb();
      if (filter > 0) extents.types = std::max<u64>(extents.types, filter);
      if (filter < 0 && !specifications.empty()) measure_specification(specifications, ~filter, extents);
      const u64 link = in.position();
      const i64 distance = in.sleb();
      extents.actions = std::max(extents.actions, in.position());
      if (distance == 0) break;
      in.seek(link + distance);
    }
  }
  return extents;
}

}  // namespace

const CallSite* ExceptionTable::find(u64 address) const {
  const auto after = std::ranges::upper_bound(call_sites, address, {}, &CallSite::start);
  return after != call_sites.begin() && address - after[-1].start < after[-1].size ? &after[-1] : nullptr;
}

ExceptionTable read_exception_table(const elf::File& file, const Fde& fde) {
  const Bytes bytes = file.loaded_from(fde.lsda);
  ByteReader in(bytes, kWhat);
  ExceptionTable table;
  const u8 base_encoding = in.read<u8>();
  const u64 pad_base = base_encoding == encoding::kOmitted ? fde.start : read_pointer(in, base_encoding, fde.lsda);
  table.type_encoding = in.read<u8>();
  const bool has_types = table.type_encoding != encoding::kOmitted;
  u64 types_end = has_types ? in.uleb() : 0;
  types_end += in.position();
  const u8 site_encoding = in.read<u8>();
  const u64 sites_size = in.uleb();

  // With clang's basic-block sections, the tables of a function's later parts lie among its call sites.
  constexpr u64 kLeastSiteSize = 4;  // more than the padding before a table
  const u64 room = fde.next_lsda - std::min(fde.next_lsda, fde.lsda + in.position());
  for (ByteReader sites(in.take(sites_size).first(std::min(sites_size, room)), kWhat);
       sites.remaining() >= kLeastSiteSize;) {
    const u64 offset = read_pointer(sites, site_encoding, 0);
    const u64 previous = table.call_sites.empty() ? fde.start : table.call_sites.back().start;
    if (offset >= fde.size || fde.start + offset < previous) break;
    CallSite site{fde.start + offset, read_pointer(sites, site_encoding, 0)};
    if (site.size > fde.size - offset) break;
    const u64 pad = read_pointer(sites, site_encoding, 0);
    site.landing_pad = pad == 0 ? 0 : pad_base + pad;
    site.action = sites.uleb();
    table.call_sites.push_back(site);
    if (offset + site.size == fde.size) break;
  }

  const Bytes actions = bytes.subspan(in.position());
  const Bytes specifications = has_types ? slice(bytes, types_end, bytes.size() - types_end, kWhat) : Bytes();
  const Extents extents = measure(table.call_sites, actions, specifications);
  table.actions = actions.first(extents.actions);
  table.specifications = specifications.first(extents.specifications);
  for (u64 type = 1; has_types && type <= extents.types; type++) {
    in.seek(types_end - type * pointer_size(table.type_encoding));
    table.types.push_back(read_pointer(in, table.type_encoding, fde.lsda));
  }
  return table;
}

void write_exception_table(const ExceptionTable& table, std::span<const CallSite> call_sites, u64 code_start,
                           u64 pad_base, u64 address, ByteWriter& out) {
  // Compilers hardly ever give the pads a base of their own, and the personality of older Rust misreads one.
  const bool needs_base = std::ranges::any_of(
      call_sites, [&](const CallSite& site) { return site.landing_pad != 0 && site.landing_pad <= code_start; });
  if (!needs_base) pad_base = code_start;
  ByteWriter sites;
  for (const CallSite& site : call_sites) {
    sites.write(static_cast<u32>(site.start - code_start));
    sites.write(static_cast<u32>(site.size));
    sites.write(static_cast<u32>(site.landing_pad == 0 ? 0 : site.landing_pad - pad_base));
    sites.uleb(site.action);
  }
  ByteWriter body;
  body.byte(encoding::kUnsigned4);
  body.uleb(sites.size());
  body.append(sites.bytes());
  body.append(table.actions);

  out.byte(needs_base ? encoding::kRelative4 : encoding::kOmitted);
  if (needs_base) write_relative(out, pad_base, address);
  if (table.type_encoding == encoding::kOmitted) {
    out.byte(encoding::kOmitted);
  } else {
    out.byte(encoding::kRelative4 | (table.type_encoding & encoding::kIndirect));
    out.uleb(body.size() + table.types.size() * sizeof(i32));
  }
  out.append(body.bytes());
  for (size_t i = table.types.size(); i-- > 0;) write_relative(out, table.types[i], address);
  out.append(table.specifications);
}

}  // namespace tally::unwind
