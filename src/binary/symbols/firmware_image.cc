#include "binary/symbols/firmware_image.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

#include "base/support/error.h"
#include "profile/names/names.h"

namespace tally::guest {
namespace {

enum HexRecord : u8 { kData = 0, kEndOfFile = 1, kSegmentBase = 2, kLinearBase = 4 };
constexpr size_t kHexOverhead = 5;  // bytes of size, offset, type and checksum

bool is_intel_hex(std::string_view text) {
  const std::string_view digits = text.substr(1, 2 * kHexOverhead);
  return text[0] == ':' && digits.size() == 2 * kHexOverhead &&
         std::ranges::all_of(digits, [](unsigned char digit) { return std::isxdigit(digit) != 0; });
}

// Takes the record that starts `text`, after its colon.
std::vector<u8> take_hex_record(std::string_view& text, const std::string& path) {
  std::vector<u8> record;
  u8 byte = 0;
  while (text.size() >= 2 && std::from_chars(text.begin(), text.begin() + 2, byte, 16).ptr == text.begin() + 2) {
    record.push_back(byte);
    text.remove_prefix(2);
  }
  const bool is_whole = !record.empty() && record.size() == record[0] + kHexOverhead;
  if (!is_whole || std::accumulate(record.begin(), record.end(), 0U) % 256 != 0) fail_damaged(path);
  return record;
}

}  // namespace

Image::Image(const std::string& path) : path_(path), file_(path) {
  if (file_bytes().empty()) fail("{} is empty; give --guest the firmware or program that QEMU runs", path);
  if (elf::has_elf_magic(file_bytes())) {
    elf_.emplace(file_bytes(), path);
    for (const Elf64_Phdr& segment : elf_->segments()) {
      if (segment.p_type != PT_LOAD || segment.p_filesz == 0) continue;
      segments_.push_back({segment.p_vaddr, elf_->content(segment)});
    }
  } else if (is_intel_hex(to_text(file_bytes()))) {
    read_intel_hex();
  } else {
    is_raw_ = true;
    segments_.push_back({0, file_bytes()});
  }
  if (segments_.empty()) fail("{} holds no code to load; give --guest the linked firmware or program", path);
  std::ranges::sort(segments_, {}, &Segment::address);
  if (!elf_) return;
  read_symbols();
  find_plts();
}

void Image::find_plts() {
  constexpr u64 kHeaderSize = 32;  // on both AArch64 and RISC-V
  const bool is_dynamic = std::ranges::count(elf_->segments(), PT_DYNAMIC, &Elf64_Phdr::p_type) > 0;
  for (const elf::Section& section : elf_->sections()) {
    if (section.name == ".plt" || section.name == ".iplt")
      plts_.push_back({section.header.sh_addr, section.header.sh_size});
    if (section.name == ".plt" && is_dynamic) plt_header_ = {section.header.sh_addr, kHeaderSize};
  }
}

void Image::read_symbols() {
  symbols_.emplace(std::vector{elf()});
  if (!elf_->symbols(SHT_SYMTAB).empty()) return;
  const std::vector<elf::Symbol> exported = elf_->symbols(SHT_DYNSYM);
  for (const elf::Symbol& symbol : exported) unbounded_.insert(symbol.address & ~u64{1});
  for (const elf::Symbol& symbol : exported) {
    if (symbol.size > 0) unbounded_.erase(symbol.address & ~u64{1});
  }
}

void Image::read_intel_hex() {
  std::string_view text = to_text(file_bytes());
  u64 base = 0;
  for (size_t colon = 0; colon != std::string_view::npos; colon = text.find(':')) {
    text.remove_prefix(colon + 1);
    const std::vector<u8> record = take_hex_record(text, path_);
    const auto number_at = [&](size_t i) { return u64{record[i]} << 8 | record[i + 1]; };
    const u8 type = record[3];
    if (type == kEndOfFile) break;
    if ((type == kSegmentBase || type == kLinearBase) && record[0] == 2) {
      base = number_at(4) << (type == kSegmentBase ? 4 : 16);
    }
    if (type != kData) continue;
    const u64 address = base + number_at(1);
    if (segments_.empty() || segments_.back().address + decoded_.back().size() != address) {
      segments_.push_back({address});
      decoded_.emplace_back();
    }
    decoded_.back().insert(decoded_.back().end(), record.begin() + 4, record.end() - 1);
    segments_.back().bytes = decoded_.back();
  }
}

bool Image::may_run_on(Architecture architecture) const {
  if (!elf_) return true;
  switch (elf_->header().e_machine) {
    case EM_ARM: return architecture == Architecture::thumb || architecture == Architecture::arm;
    case EM_AARCH64: return architecture == Architecture::aarch64;
    case EM_RISCV: return architecture == (elf_->is_64_bit() ? Architecture::riscv64 : Architecture::riscv32);
    default: return false;
  }
}

Bytes Image::bytes_at(u64 address) const {
  for (const Segment& segment : segments_) {
    if (address - segment.address < segment.bytes.size()) return segment.bytes.subspan(address - segment.address);
  }
  return {};
}

const symbols::NamedRange* Image::function_at(u64 address) const {
  const symbols::NamedRange* function = symbols_ ? symbols_->function_at(address) : nullptr;
  return function != nullptr && !unbounded_.contains(function->address) ? function : nullptr;
}

std::string_view Image::symbol_at(u64 address) const {
  const symbols::NamedRange* function = symbols_ ? symbols_->function_at(address) : nullptr;
  return function != nullptr && function->address == address ? function->symbol : std::string_view();
}

u64 Image::frame_address(const symbols::NamedRange& function) const {
  const std::string_view name = whole_function_symbol(function.symbol);
  if (name == function.symbol) return function.address;
  const auto whole = std::ranges::find(symbols_->functions(), name, &symbols::NamedRange::symbol);
  return whole != symbols_->functions().end() ? whole->address : function.address;
}

const std::multimap<u64, Image::Alias>& Image::aliases() const {
  if (aliases_) return *aliases_;
  aliases_.emplace();
  if (!elf_) return *aliases_;
  for (const u32 table : {SHT_SYMTAB, SHT_DYNSYM}) {
    for (const elf::Symbol& symbol : elf_->symbols(table)) {
      const bool is_code = symbol.type == STT_FUNC || (symbol.type == STT_NOTYPE && !symbol.name.starts_with('$'));
      if (!is_code || symbol.name.empty() || symbol.section == SHN_UNDEF) continue;
      aliases_->emplace(symbol.address & ~u64{1}, Alias{symbol.name, symbol.binding == STB_WEAK});
    }
  }
  return *aliases_;
}

std::vector<Image::Alias> Image::aliases_at(u64 address) const {
  std::vector<Alias> found;
  for (auto [alias, end] = aliases().equal_range(address); alias != end; ++alias) found.push_back(alias->second);
  return found;
}

bool Image::has_name(u64 address, std::string_view name) const {
  return !name.empty() && std::ranges::any_of(aliases_at(address), [&](const Alias& alias) {
    const std::string demangled = comparable_name(alias.name);
    return alias.name == name || demangled == name || demangled.substr(0, demangled.find('(')) == name;
  });
}

bool Image::has_function(std::string_view name) const {
  return symbols_ && std::ranges::any_of(symbols_->functions(), [&](const symbols::NamedRange& function) {
           return has_name(function.address, name);
         });
}

bool Image::is_stub(u64 address) const {
  if (std::ranges::any_of(plts_, [&](const Range& plt) { return address - plt.address < plt.size; })) return true;
  const symbols::NamedRange* function = function_at(address);
  if (function == nullptr || !function->symbol.starts_with("__")) return false;
  const std::string_view name = function->symbol;  // as GNU ld and LLD name them
  return name.ends_with("_veneer") || name.ends_with("_from_arm") || name.ends_with("_from_thumb") ||
         name.find("Thunk_") != std::string_view::npos;
}

bool Image::is_plt_header(u64 address) const { return address - plt_header_.address < plt_header_.size; }

bool Image::is_fixed_code(u64 address) const {
  if (!elf_ || elf_->sections().empty()) return !bytes_at(address).empty();
  return std::ranges::any_of(elf_->sections(), [&](const elf::Section& section) {
    const Elf64_Shdr& header = section.header;
    return (header.sh_flags & (SHF_ALLOC | SHF_WRITE)) == SHF_ALLOC && address - header.sh_addr < header.sh_size;
  });
}

}  // namespace tally::guest
