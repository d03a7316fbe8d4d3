#include "binary/cfg/image.h"

#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"
#include "binary/elf/aliases.h"
#include "binary/elf/go_table.h"
#include "binary/unwind/exception_table.h"
#include "binary/unwind/rules.h"
#include "profile/names/names.h"

namespace tally::cfg {
namespace {

const elf::File& checked(const elf::File* given) {
  const elf::File& file = *given;
  const Elf64_Ehdr& header = file.header();
  if (header.e_machine == EM_386 || (header.e_machine == EM_X86_64 && !file.is_64_bit())) fail("it is 32-bit code");
  if (header.e_machine != EM_X86_64) fail("it is for another CPU (ELF machine {}), not x86-64", header.e_machine);
  if (header.e_type != ET_EXEC && header.e_type != ET_DYN) fail("it is neither a program nor a shared library");
  return file;
}

void refuse_text_relocations(const elf::Dynamic& dynamic) {
  if (dynamic.value(DT_TEXTREL) || (dynamic.value(DT_FLAGS).value_or(0) & DF_TEXTREL) != 0) {
    fail("it has text relocations; build it with -fPIC");
  }
}

// A stripped Go program has neither symbols nor FDEs. Where the table cannot be read, the code itself shows enough.
std::vector<elf::GoFunction> go_functions(const elf::File& file) {
  try {
    const std::optional<elf::GoTable> table = elf::GoTable::find(file);
    return table ? table->functions() : std::vector<elf::GoFunction>();
  } catch (const Error&) {
    return {};
  }
}

void sort_unique(std::vector<u32>& addresses) {
  std::ranges::sort(addresses);
  addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());
}

// Joins the claims about one address, keeping the first name. A bare label inside a function is no start.
std::vector<DeclaredStart> join(std::vector<DeclaredStart> claims) {
  std::ranges::stable_sort(claims, {}, &DeclaredStart::address);
  std::vector<DeclaredStart> starts;
  u32 covered_to = 0;
  for (auto next = claims.begin(); next != claims.end();) {
    DeclaredStart start = *next;
    for (++next; next != claims.end() && next->address == start.address; ++next) {
      start.end = std::max(start.end, next->end);
      if (start.name.empty()) start.name = next->name;
      start.is_certain |= next->is_certain;
      start.is_part |= next->is_part;
      start.is_outermost |= next->is_outermost;
      start.is_exported |= next->is_exported;
      start.is_finalizer |= next->is_finalizer;
    }
    if (start.is_certain || start.is_exported || start.address >= covered_to) starts.push_back(start);
    covered_to = std::max(covered_to, start.end);
  }
  return starts;
}

}  // namespace

Image::Image(const elf::File& from) : Bounds(checked(&from)), file(from), dynamic(from) {
  refuse_text_relocations(dynamic);
  symbols_ = file.sections().empty() ? dynamic.symbols() : file.symbols(SHT_DYNSYM);
  dynamic_symbols_ = symbols_.size();
  for (const elf::Symbol& symbol : file.symbols(SHT_SYMTAB)) symbols_.push_back(symbol);
  refuse_engines();
  relocations_ = dynamic.relocations(R_X86_64_RELATIVE);
  std::ranges::stable_sort(relocations_, {}, &elf::Relocation::address);
  find_code();
  frames = unwind::read_frame_table(file);
  find_starts();
  leave_out_embedded_engines();
  leave_out_restartable_sequences();
  find_landing_pads();
  find_code_pointers();
}

void Image::find_code() {
  std::vector<Range> ranges;
  const auto add = [&](u64 address, u64 length, std::vector<Range>& to) {
    length = std::min<u64>(length, file.loaded_from(address).size());
    if (address - base + length > ~u32{0} / 2) fail("its code lies more than 2 GiB from its start");
    if (length > 0) to.push_back({static_cast<u32>(address - base), static_cast<u32>(address - base + length)});
  };
  for (const elf::Section& section : file.sections()) {
    const Elf64_Shdr& header = section.header;
    if ((~header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) != 0 || header.sh_type == SHT_NOBITS) continue;
    add(header.sh_addr, header.sh_size, ranges);
    if (section.name.starts_with(".plt") || section.name == ".iplt") add(header.sh_addr, header.sh_size, plt_);
  }
  for (const Elf64_Phdr& segment : file.segments()) {
    const bool is_code = segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0;
    if (is_code && (segment.p_flags & PF_W) != 0) fail("its code is writable, so it may change itself");
    if (is_code && file.sections().empty()) add(segment.p_vaddr, segment.p_filesz, ranges);
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  for (const Range& range : ranges) {
    if (code.empty() || range.begin >= code.back().end) code.push_back(range);
  }
  if (code.empty()) throw Error(kHoldsNoCode);
  if (const u64 span = code.back().end - code.front().begin; span > kMaxCodeSize) {
    fail("its code spans {}; the limit is {}", human_size(span), human_size(kMaxCodeSize));
  }
}

void Image::find_starts() {
  std::vector<DeclaredStart> claims;
  const auto claim = [&](u64 address, u64 length, DeclaredStart start) {
    if (!is_code(address - base)) return;
    start.address = static_cast<u32>(address - base);
    start.end = start.address + static_cast<u32>(std::min<u64>(length, code_at(start.address).size()));
    claims.push_back(start);
  };

  const std::vector<elf::GoFunction> go = go_functions(file);
  std::vector<const elf::Symbol*> named;
  for (const elf::Symbol& symbol : symbols_) {
    const bool is_function = symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC;
    const bool is_label = symbol.type == STT_NOTYPE && !symbol.name.empty() && !symbol.name.starts_with('.');
    if ((is_function || is_label) && symbol.section != SHN_UNDEF && symbol.section != elf::kNoSection)
      named.push_back(&symbol);
  }
  std::ranges::sort(named, [](const elf::Symbol* a, const elf::Symbol* b) {
    return a->address != b->address ? a->address < b->address : elf::alias_rank(*a) < elf::alias_rank(*b);
  });
  for (const elf::Symbol* symbol : named) {
    claim(symbol->address, symbol->size,
          {.name = symbol->name,
           .is_certain = symbol->type != STT_NOTYPE,
           .is_part = go.empty() && whole_function_symbol(symbol->name) != symbol->name,
           .is_exported = symbol < symbols_.data() + dynamic_symbols_});
  }

  for (const elf::GoFunction& function : go)
    claim(function.address, function.size, {.name = function.name, .is_certain = true});

  for (const unwind::Fde& fde : frames.fdes) {
    const unwind::Cie& cie = frames.cies[fde.cie];
    // A restorer's FDE starts a byte early, since unwinders look just before a return address.
    const bool starts_early = cie.is_signal_frame && is_restorer(static_cast<u32>(fde.start - base + 1));
    const unwind::Row row = unwind::run_program(cie, fde, fde.start).at(fde.start);
    const bool is_outermost = row.registers[unwind::kReturnAddress].kind == unwind::Rule::undefined;
    const bool is_part = !row.is_entry_frame() && !cie.is_signal_frame && !is_outermost;
    claim(fde.start + (starts_early ? 1 : 0), fde.size - (starts_early ? 1 : 0),
          {.is_certain = true, .is_part = is_part, .is_outermost = is_outermost});
  }

  const auto for_loader = [](i64 tag) {
    return DeclaredStart{
        .is_certain = true, .is_exported = true, .is_finalizer = tag == DT_FINI || tag == DT_FINI_ARRAY};
  };
  if (file.header().e_entry != 0) claim(file.header().e_entry, 0, for_loader(DT_NULL));
  for (const i64 tag : {DT_INIT, DT_FINI}) {
    if (const std::optional<u64> address = dynamic.value(tag)) claim(*address, 0, for_loader(tag));
  }
  for (const auto& [tag, size_tag] : {std::pair(DT_INIT_ARRAY, DT_INIT_ARRAYSZ),
                                      {DT_FINI_ARRAY, DT_FINI_ARRAYSZ},
                                      {DT_PREINIT_ARRAY, DT_PREINIT_ARRAYSZ}}) {
    const u64 array = dynamic.value(tag).value_or(0);
    const u64 length = std::min<u64>(dynamic.value(size_tag).value_or(0), file.loaded_from(array).size());
    for (ByteReader in(file.loaded_from(array).first(length), file.name()); in.remaining() >= sizeof(u64);) {
      const elf::Relocation* relocation = relocation_at(static_cast<u32>(array - base + in.position()));
      const u64 stored = in.read<u64>();
      claim(relocation != nullptr ? relocation->addend : stored, 0, for_loader(tag));
    }
  }
  for (const elf::Relocation& relocation : relocations_) {
    if (relocation.type == R_X86_64_IRELATIVE) claim(relocation.addend, 0, for_loader(DT_NULL));
  }
  starts = join(std::move(claims));
}

void Image::find_landing_pads() {
  for (const unwind::Fde& fde : frames.fdes) {
    if (fde.lsda == 0) continue;
    for (const unwind::CallSite& site : unwind::read_exception_table(file, fde).call_sites) {
      if (site.landing_pad != 0 && is_code(site.landing_pad - base)) landing_pads.push_back(site.landing_pad - base);
    }
  }
  sort_unique(landing_pads);
}

void Image::find_code_pointers() {
  const auto note = [&](u64 address) {
    if (is_code(address - base)) code_pointers.push_back(static_cast<u32>(address - base));
  };
  for (const elf::Relocation& relocation : relocations_) {
    if (relocation.type == R_X86_64_RELATIVE) note(relocation.addend);
  }
  // At a fixed address a pointer needs no relocation, so any word may be one.
  for (const Elf64_Phdr& segment : file.segments()) {
    if (is_relocatable || segment.p_type != PT_LOAD) continue;
    ByteReader in(file.content(segment), file.name());
    for (in.take(std::min(-segment.p_vaddr % sizeof(u64), in.remaining())); in.remaining() >= sizeof(u64);) {
      note(in.read<u64>());
    }
  }
  sort_unique(code_pointers);
}

const Range* Image::range_of(u32 address) const {
  const auto after = std::ranges::upper_bound(code, address, {}, &Range::begin);
  return after != code.begin() && after[-1].holds(address) ? &after[-1] : nullptr;
}

Bytes Image::code_at(u32 address) const {
  const Range* range = range_of(address);
  if (range == nullptr) return {};
  const Bytes loaded = file.loaded_from(base + address);
  return loaded.first(std::min<size_t>(loaded.size(), range->end - address));
}

bool Image::is_plt(u32 address) const {
  return std::ranges::any_of(plt_, [&](const Range& range) { return range.holds(address); });
}

const elf::Relocation* Image::relocation_at(u32 address) const {
  const auto found = std::ranges::lower_bound(relocations_, base + address, {}, &elf::Relocation::address);
  return found != relocations_.end() && found->address == base + address ? &*found : nullptr;
}

bool Image::is_constant(u32 address, u32 length) const {
  if (file.loaded_from(base + address).size() < length) return false;
  return std::ranges::any_of(file.segments(), [&](const Elf64_Phdr& segment) {
    const bool is_read_only = segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0;
    return (is_read_only || segment.p_type == PT_GNU_RELRO) && base + address - segment.p_vaddr < segment.p_memsz;
  });
}

std::optional<u64> Image::constant_pointer(u32 address) const {
  if (!is_constant(address, sizeof(u64))) return std::nullopt;
  if (const elf::Relocation* relocation = relocation_at(address)) {
    return relocation->type == R_X86_64_RELATIVE ? std::optional<u64>(relocation->addend) : std::nullopt;
  }
  // RELRO data without a relocation may still be set by start-up code.
  const Elf64_Phdr* relro = file.find_segment(PT_GNU_RELRO);
  if (is_relocatable || (relro != nullptr && base + address - relro->p_vaddr < relro->p_memsz)) return std::nullopt;
  return ByteReader(file.loaded_from(base + address), file.name()).read<u64>();
}

std::optional<i32> Image::constant_offset(u32 address) const {
  if (!is_constant(address, sizeof(i32))) return std::nullopt;
  return ByteReader(file.loaded_from(base + address), file.name()).read<i32>();
}

std::string_view Image::import_at(u32 slot) const {
  const elf::Relocation* relocation = relocation_at(slot);
  if (relocation == nullptr || (relocation->type != R_X86_64_JUMP_SLOT && relocation->type != R_X86_64_GLOB_DAT)) {
    return {};
  }
  return dynamic.symbol(relocation->symbol).name;
}

bool Image::is_restorer(u32 address) const {
  using namespace std::string_view_literals;
  const std::string_view bytes = to_text(code_at(address));
  return bytes.starts_with("\x48\xc7\xc0\x0f\0\0\0\x0f\x05"sv) || bytes.starts_with("\xb8\x0f\0\0\0\x0f\x05"sv);
}

bool Image::has_symbol(std::string_view name) const {
  return std::ranges::find(symbols_, name, &elf::Symbol::name) != symbols_.end();
}

}  // namespace tally::cfg
