// A file for the cache holds the original untouched, further in, so the program finds its own header and code in
// memory:
//
//   a new ELF header | the original's segments | state | runtime and copy | descriptor, program headers, tables
//
// It has two tables of program headers. The kernel's names no interpreter, since the runtime loads that itself; the
// loader's does. A stand-alone copy, and the loader, are patched in place instead. They find their headers by adding
// e_phoff to their own address, so the added segments must be as far into the file as they are into memory.
#include "native/rewrite/elf_writer.h"

#include <algorithm>
#include <cstring>

#include "native/rewrite/rewrite.h"
#include "native/runtime/image.h"

namespace tally::rewrite {
namespace {

using Headers = std::vector<Elf64_Phdr>;

// Three segments, an unwind header and a PT_PHDR.
constexpr size_t kAddedHeaders = 5;
constexpr u8 kTrap = 0xcc;

bool is_patched_in_place(u32 flags) { return (flags & (abi::kStandsAlone | abi::kIsLoader)) != 0; }
u64 table_size(const elf::File& file) { return (file.segments().size() + kAddedHeaders) * sizeof(Elf64_Phdr); }

// A stand-alone copy also keeps its symbols and debug info.
u64 kept_size(const elf::File& file, u32 flags) {
  u64 end = (flags & abi::kStandsAlone) != 0 ? file.bytes().size() : sizeof(Elf64_Ehdr);
  for (const Elf64_Phdr& segment : file.segments()) end = std::max(end, segment.p_offset + segment.p_filesz);
  return std::min<u64>(align_up(end, cfg::kPageSize), file.bytes().size());
}

// The copy has no marks for indirect branches to land on, and changes return addresses, so it must not claim CET.
// Loaders before glibc 2.32 look for the claim among the notes.
bool claims_cet(const elf::File& file, const Elf64_Phdr& header) {
  return header.p_type == PT_GNU_PROPERTY ||
         (header.p_type == PT_NOTE && header.p_align == 8 && header.p_filesz >= sizeof(Elf64_Nhdr) &&
          ByteReader(file.content(header), "it").read<Elf64_Nhdr>().n_type == NT_GNU_PROPERTY_TYPE_0);
}

class FileWriter {
 public:
  FileWriter(const elf::File& file, const cfg::Bounds& bounds, const Placement& placement, DataSegment data,
             OutputFile& out)
      : file_(file),
        bounds_(bounds),
        placement_(placement),
        data_(std::move(data)),
        descriptor_(*reinterpret_cast<abi::Descriptor*>(data_.bytes.data())),
        out_(out),
        original_(file.bytes().first(kept_size(file, descriptor_.flags))),
        shift_(is_patched_in_place(descriptor_.flags) ? 0 : bounds.alignment),
        state_offset_(shift_ == 0 && bounds.room_below == 0 ? placement.state.begin
                                                            : align_up(shift_ + original_.size(), cfg::kPageSize)) {}

  void run(std::span<const PlacedCode> copy) {
    const Elf64_Ehdr header = write_program_headers();
    describe_file();
    write(0, {reinterpret_cast<const u8*>(&header), sizeof header});
    if (descriptor_.has(abi::kStandsAlone)) {
      write(sizeof header, Bytes(with_trampolines()).subspan(sizeof header));
    } else {
      shift_ == 0 ? write(sizeof header, original_.subspan(sizeof header)) : write(shift_, original_);
    }
    write(offset_of(placement_.runtime), runtime_code());
    for (const PlacedCode& code : copy) {
      write(position_, std::vector<u8>(offset_of(code.address) - position_, kTrap));
      write(position_, code.bytes);
    }
    write(offset_of(placement_.data), data_.bytes);
    tail_.write(abi::Trailer{offset_of(placement_.data)});
    write(offset_of(placement_.end), tail_.bytes());
  }

 private:
  u64 offset_of(u32 added_address) const { return state_offset_ + added_address - placement_.state.begin; }

  void write(u64 offset, Bytes bytes) {
    if (offset > position_) out_.skip(offset - position_);
    out_.write(bytes);
    position_ = offset + bytes.size();
  }

  std::vector<u8> with_trampolines() const {
    std::vector<u8> bytes(original_.begin(), original_.end());
    for (const abi::Trampoline& trampoline : descriptor_.trampolines) {
      std::copy_n(trampoline.jump, trampoline.size,
                  &bytes.at(file_.offset_of(bounds_.base + trampoline.address).value()));
    }
    return bytes;
  }

  void describe_file() {
    const Elf64_Ehdr& header = file_.header();
    descriptor_.address = placement_.data;
    descriptor_.runtime = placement_.runtime;
    descriptor_.copy = {placement_.copy.begin, placement_.copy.end};
    descriptor_.added = {placement_.state.begin, placement_.end};
    descriptor_.first_word = placement_.state.begin;
    descriptor_.link_base = bounds_.base;
    descriptor_.image_size = std::max<u64>(placement_.end, align_up(bounds_.size, cfg::kPageSize));
    descriptor_.file_shift = shift_;
    descriptor_.file_offset = offset_of(placement_.data);
    descriptor_.entry = static_cast<u32>(header.e_entry - bounds_.base);
    for (const Elf64_Phdr& segment : file_.segments()) {
      if (segment.p_type != PT_LOAD || header.e_phoff - segment.p_offset >= segment.p_filesz) continue;
      const auto begin = static_cast<u32>(segment.p_vaddr + header.e_phoff - segment.p_offset - bounds_.base);
      descriptor_.original_headers = {begin, static_cast<u32>(begin + header.e_phnum * sizeof(Elf64_Phdr))};
    }
  }

  Elf64_Phdr segment(u32 type, u32 flags, u32 begin, u64 end, u64 alignment) const {
    return {type,        flags,       offset_of(begin), bounds_.base + begin, bounds_.base + begin,
            end - begin, end - begin, alignment};
  }

  // Before Linux 6.7 the kernel clears an interpreter's .bss only if no segment follows it, so the zeros are stored.
  void store_zeros_of(Elf64_Phdr& segment) {
    tail_.pad_to(cfg::kPageSize);
    tail_.append(std::vector<u8>(segment.p_vaddr % cfg::kPageSize));
    const u64 offset = offset_of(placement_.end) + tail_.size();
    tail_.append(file_.content(segment));
    tail_.append(std::vector<u8>(segment.p_memsz - segment.p_filesz));
    tail_.pad_to(cfg::kPageSize);
    segment.p_offset = offset;
    segment.p_filesz = segment.p_memsz;
  }

  Headers loaders_table(u32 address) {
    constexpr u64 kMaxLoaderData = u64{16} << 20;
    const bool is_started_as_interpreter = descriptor_.has(abi::kIsLoader) && descriptor_.has(abi::kStandsAlone);
    const bool has_unwind_header = data_.unwind_header.end != 0;
    Headers headers{segment(PT_PHDR, PF_R, address, address, 8)};
    for (Elf64_Phdr header : file_.segments()) {
      if (header.p_type == PT_PHDR || (header.p_type == PT_GNU_EH_FRAME && has_unwind_header) ||
          claims_cet(file_, header))
        continue;
      header.p_offset += shift_;
      if (header.p_type == PT_LOAD && is_started_as_interpreter &&
          header.p_memsz - header.p_filesz - 1 < kMaxLoaderData) {
        store_zeros_of(header);
      }
      headers.push_back(header);
    }
    const auto is_load = [](const Elf64_Phdr& header) { return header.p_type == PT_LOAD; };
    headers.insert(bounds_.room_below != 0 ? std::ranges::find_if(headers, is_load)
                                           : std::find_if(headers.rbegin(), headers.rend(), is_load).base(),
                   {segment(PT_LOAD, PF_R | PF_W, placement_.state.begin, placement_.state.end, cfg::kPageSize),
                    segment(PT_LOAD, PF_R | PF_X, placement_.runtime, placement_.copy.end, cfg::kPageSize),
                    segment(PT_LOAD, PF_R, placement_.data, placement_.end, cfg::kPageSize)});
    if (has_unwind_header)
      headers.push_back(segment(PT_GNU_EH_FRAME, PF_R, data_.unwind_header.begin, data_.unwind_header.end, 4));
    headers[0].p_filesz = headers[0].p_memsz = headers.size() * sizeof(Elf64_Phdr);
    return headers;
  }

  void store_table(u64 distance, const Headers& headers) {
    std::memcpy(data_.bytes.data() + distance, headers.data(), headers.size() * sizeof(Elf64_Phdr));
  }

  // Returns the file's header.
  Elf64_Ehdr write_program_headers() {
    const u64 distance = abi::kProgramHeadersOffset + (shift_ == 0 ? 0 : table_size(file_));
    const auto address = static_cast<u32>(placement_.data + distance);
    Headers headers = loaders_table(address);
    store_table(distance, headers);
    descriptor_.loader_headers = {address, static_cast<u32>(address + headers[0].p_filesz)};

    Elf64_Ehdr header = file_.header();
    header.e_phoff = offset_of(placement_.data) + abi::kProgramHeadersOffset;
    header.e_phnum = static_cast<u16>(headers.size());
    if (descriptor_.has(abi::kStandsAlone)) return header;
    // The kernel takes no address below 0.
    const u64 lift = bounds_.is_relocatable ? bounds_.room_below : 0;
    for (Elf64_Phdr& row : headers) {
      if (row.p_type == PT_INTERP) row.p_type = PT_NULL;
      row.p_paddr = row.p_vaddr += lift;
    }
    store_table(abi::kProgramHeadersOffset, headers);
    header.e_entry = bounds_.base + lift + placement_.runtime + runtime::routine(abi::Routine::start_recorded);
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    return header;
  }

  std::vector<u8> runtime_code() const {
    std::vector<u8> code(runtime::image().begin(), runtime::image().end());
    abi::RuntimeHeader header = runtime::header();
    header.descriptor = i64{placement_.data} - placement_.runtime;
    header.has_stacks = descriptor_.has(abi::kHasStacks);
    header.has_clock = descriptor_.has(abi::kHasClock);
    header.shares_returns = descriptor_.has(abi::kSharesReturns);
    header.return_table = i64{data_.return_table} - placement_.runtime;
    header.code = i64{data_.swapped_code.begin} - placement_.runtime;
    header.code_size = data_.swapped_code.end - data_.swapped_code.begin;
    std::memcpy(code.data(), &header, sizeof header);
    return code;
  }

  const elf::File& file_;
  const cfg::Bounds& bounds_;
  const Placement& placement_;
  DataSegment data_;
  abi::Descriptor& descriptor_;
  OutputFile& out_;
  Bytes original_;
  u64 shift_;
  u64 state_offset_;
  ByteWriter tail_;  // after the last segment
  u64 position_ = 0;
};

}  // namespace

u32 checked_address(u64 address) {
  if (address >= u64{1} << 31) fail("its copy would lie more than 2 GiB from its code");
  return static_cast<u32>(address);
}

Placement place_runtime(const elf::File& file, const cfg::Bounds& bounds, u32 flags, u64 words) {
  const bool can_go_below = (flags & abi::kIsProgram) != 0 && !(is_patched_in_place(flags) && bounds.is_relocatable);
  if (bounds.room_below != 0 && !can_go_below) fail("its data leaves no room for a copy within 2 GiB of its code");
  const u64 end = std::max(bounds.size, is_patched_in_place(flags) ? kept_size(file, flags) : 0);
  Placement placement;
  placement.state.begin = bounds.room_below != 0 ? 0 : checked_address(align_up(end, cfg::kPageSize));
  placement.state.end =
      checked_address(align_up(placement.state.begin + words * sizeof(u64) + TALLY_STATE_SIZE, cfg::kPageSize));
  placement.runtime = placement.state.end;
  placement.copy.end = placement.copy.begin =
      checked_address(align_up(placement.runtime + runtime::image().size() + 1, 64));
  return placement;
}

u64 data_prefix_size(const elf::File& file) { return abi::kProgramHeadersOffset + 2 * table_size(file); }

void write_file(const elf::File& file, const cfg::Bounds& bounds, const Placement& placement,
                std::span<const PlacedCode> copy, DataSegment data, OutputFile& out) {
  FileWriter(file, bounds, placement, std::move(data), out).run(copy);
}

}  // namespace tally::rewrite
