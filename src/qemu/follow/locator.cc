#include "qemu/follow/locator.h"

#include <algorithm>
#include <charconv>
#include <cstdio>

namespace tally::guest {
namespace {

constexpr size_t kDistinctiveSize = 16;  // bytes of code that are unlikely to be in an image by chance

bool starts_with(Bytes bytes, Bytes code) { return to_text(bytes).starts_with(to_text(code)); }

// Images are loaded at round addresses. Failing that, code that occurs just once gives the place.
std::optional<u64> offset_in_raw_image(Bytes image, u64 address, Bytes code) {
  // A Cortex-M image names its first instruction in its second word.
  const bool is_reset = image.size() >= 8 && ByteReader(image.subspan(4), "").read<u32>() == address + 1;
  for (int bits = 32; bits >= 8; bits--) {
    const u64 offset = address % (u64{1} << bits);
    if (offset >= image.size() || !starts_with(image.subspan(offset), code)) continue;
    if (offset == 0 || is_reset || code.size() >= kDistinctiveSize / 2) return offset;
  }
  if (code.size() < kDistinctiveSize) return std::nullopt;
  const size_t offset = to_text(image).find(to_text(code));
  if (offset > address || offset == std::string_view::npos) return std::nullopt;
  return to_text(image).find(to_text(code), offset + 1) == std::string_view::npos ? std::optional(offset)
                                                                                  : std::nullopt;
}

}  // namespace

Locator::Locator(CounterFile& file) : file_(file) {
  file.append(file.counters().images, {});
  for (const GuestFile& guest : file.request().files) {
    Placement placement = open(guest.path);
    if (placement.image->is_raw() && !guest.load_address) {
      unplaced_.push_back(placement);
    } else if (placement.image->is_raw() && std::ranges::count(placements_, placement.index, &Placement::index) == 0) {
      place_raw(placement, *guest.load_address);
    } else {
      const u64 lowest = placement.image->segments()[0].address;
      placement.bias = guest.load_address.value_or(lowest) - lowest;
      placements_.push_back(placement);
    }
  }
}

Placement Locator::open(const std::string& path) {
  const auto [known, added] = by_path_.try_emplace(path);
  if (!added) return known->second;
  const Image& image = images_.emplace_back(path);
  ImageRow row{};
  std::snprintf(row.path, sizeof row.path, "%s", path.c_str());
  auto& table = file_.counters().images;
  return known->second = {&image, table.index_of(file_.append(table, row))};
}

void Locator::place_raw(Placement raw, u64 origin) {
  images_[raw.index - 1].number_from(origin);
  placements_.push_back(raw);
}

bool Locator::accept(const Placement& placement, u64 address, Bytes code) {
  if (!starts_with(placement.image->bytes_at(address - placement.bias), code)) return false;
  file_.counters().images.rows[placement.index].matching += code.size();
  return true;
}

Placement Locator::find_in_guests(u64 address, Bytes code) {
  for (const Placement& placement : placements_) {
    if (accept(placement, address, code)) return placement;
  }
  for (auto raw = unplaced_.begin(); raw != unplaced_.end(); ++raw) {
    if (const std::optional<u64> offset = offset_in_raw_image(raw->image->file_bytes(), address, code)) {
      place_raw(*raw, address - *offset);
      unplaced_.erase(raw);
      return find_in_guests(address, code);
    }
  }
  for (const Placement& placement : placements_) {
    if (!placement.image->is_fixed_code(address - placement.bias)) continue;
    ImageRow& row = file_.counters().images.rows[placement.index];
    if (row.differing == 0) row.first_difference = address - placement.bias;
    row.differing += code.size();
  }
  return {};
}

Placement Locator::find_in_mappings(u64 address, Bytes code, u64 host_address) {
  auto found = mappings_.upper_bound(host_address);
  if (found == mappings_.end() || found->second.start > host_address) {
    read_mappings();
    found = mappings_.upper_bound(host_address);
  }
  if (found == mappings_.end() || !found->second.path.starts_with('/')) return {};
  const Mapping& mapping = found->second;
  Placement placement;
  try {
    placement = open(mapping.path);
  } catch (const Error&) {
    return {};  // a deleted or damaged file: its code is counted with that of no file
  }
  if (placement.image == nullptr || placement.image->elf() == nullptr) return {};
  const u64 offset = mapping.offset + (host_address - mapping.start);
  for (const Elf64_Phdr& segment : placement.image->elf()->segments()) {
    if (segment.p_type != PT_LOAD || offset - segment.p_offset >= segment.p_filesz) continue;
    placement.bias = address - (segment.p_vaddr + (offset - segment.p_offset));
    if (accept(placement, address, code)) return placement;
  }
  return {};
}

// Each line is: START-END PERMISSIONS OFFSET DEVICE INODE PATH
void Locator::read_mappings() {
  mappings_.clear();
  const MappedFile maps("/proc/self/maps");
  for (std::string_view text = to_text(maps.bytes()); !text.empty();) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const char* const stop = line.end();
    u64 end = 0;
    Mapping mapping{};
    const char* next = std::from_chars(line.begin(), stop, mapping.start, 16).ptr;
    next = std::from_chars(next + 1, stop, end, 16).ptr;
    std::from_chars(next + std::strlen(" rwxp "), stop, mapping.offset, 16);
    mapping.path = line.substr(std::min(line.find('/'), line.size()));
    mappings_[end] = std::move(mapping);
  }
}

}  // namespace tally::guest
