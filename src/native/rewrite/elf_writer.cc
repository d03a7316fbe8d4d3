// Writes the rewritten file: the original with its trampolines, three more segments, and new program headers.
#include <algorithm>
#include <cstring>

#include "base/support/error.h"
#include "native/rewrite/job.h"
#include "native/runtime/image.h"

namespace tally::rewrite {
namespace {

// Three segments, an unwind header and a PT_PHDR.
constexpr size_t kAddedHeaders = 5;
constexpr u8 kTrap = 0xcc;

template <typename T>
void store(std::vector<u8>& bytes, u64 offset, const T& value) {
  slice(bytes, offset, sizeof value, "it");
  std::memcpy(bytes.data() + offset, &value, sizeof value);
}

class FileWriter {
 public:
  FileWriter(const Job& job, DataSegment data, OutputFile& out)
      : job_(job), image_(job.program.image), layout_(job.layout), data_(std::move(data)), out_(out) {}

  void run() {
    const Bytes whole = image_.file.bytes();
    const Bytes kept = whole.first(std::min<u64>(whole.size(), layout_.state.begin));
    original_.assign(kept.begin(), kept.end());
    patch_trampolines();
    const std::vector<Elf64_Phdr> headers = program_headers();
    std::memcpy(data_.bytes.data() + abi::kProgramHeadersOffset, headers.data(), headers.size() * sizeof(Elf64_Phdr));
    patch_file_header(headers.size());

    write(0, original_);
    write(layout_.runtime, runtime_code());
    for (const Fragment* fragment : layout_.fragments) {
      write(position_, std::vector<u8>(fragment->address - position_, kTrap));
      write(position_, fragment->code.bytes);
    }
    write(layout_.data, data_.bytes);
    tail_.write(abi::Trailer{layout_.data});
    write(layout_.end, tail_.bytes());
  }

 private:
  void write(u64 offset, Bytes bytes) {
    if (offset > position_) out_.skip(offset - position_);
    out_.write(bytes);
    position_ = offset + bytes.size();
  }

  void patch_jump(u32 address, u32 target, bool is_short) {
    const u64 offset = image_.file.offset_of(image_.base + address).value_or(~u64{0});
    store(original_, offset, is_short ? u8{0xeb} : u8{0xe9});
    is_short ? store(original_, offset + 1, static_cast<u8>(target - address - 2))
             : store(original_, offset + 1, target - address - 5);
  }

  void patch_trampolines() {
    for (const auto& [block, hop] : job_.trampolines) {
      const u32 address = job_.plan.blocks[block].address;
      if (hop != 0) patch_jump(address, hop, true);
      patch_jump(hop != 0 ? hop : address, job_.door_address(block), false);
    }
  }

  void patch_file_header(size_t header_count) {
    Elf64_Ehdr header = image_.file.header();
    header.e_phoff = layout_.data + abi::kProgramHeadersOffset;
    header.e_phnum = static_cast<u16>(header_count);
    if (!job_.has(abi::kStandsAlone)) header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    store(original_, 0, header);
  }

  Elf64_Phdr segment(u32 type, u32 flags, u32 begin, u64 end, u64 alignment) const {
    return {type, flags, begin, image_.base + begin, image_.base + begin, end - begin, end - begin, alignment};
  }

  // Before Linux 6.7 the kernel clears an interpreter's .bss only if no segment follows it, so the zeros are stored.
  void store_zeros_of(Elf64_Phdr& segment) {
    tail_.pad_to(cfg::kPageSize);
    tail_.append(std::vector<u8>(segment.p_vaddr % cfg::kPageSize));
    const u64 offset = layout_.end + tail_.size();
    tail_.append(image_.file.content(segment));
    tail_.append(std::vector<u8>(segment.p_memsz - segment.p_filesz));
    tail_.pad_to(cfg::kPageSize);
    segment.p_offset = offset;
    segment.p_filesz = segment.p_memsz;
  }

  std::vector<Elf64_Phdr> program_headers() {
    constexpr u64 kMaxLoaderData = u64{16} << 20;
    const u32 table = layout_.data + abi::kProgramHeadersOffset;
    std::vector<Elf64_Phdr> headers{segment(PT_PHDR, PF_R, table, table, 8)};
    size_t after_loads = 0;
    for (Elf64_Phdr header : image_.file.segments()) {
      // The copy has no landing marks for indirect branches, so it must not claim CET.
      if (header.p_type == PT_PHDR || header.p_type == PT_GNU_PROPERTY || header.p_type == PT_GNU_EH_FRAME) continue;
      if (header.p_type == PT_INTERP && !job_.options.interpreter.empty()) {
        // The kernel goes by the offset and the loader by the address, so the loader still finds its own name.
        header.p_offset = layout_.end + tail_.size();
        header.p_filesz = job_.options.interpreter.size() + 1;
        tail_.c_string(job_.options.interpreter);
      }
      if (header.p_type == PT_LOAD && job_.has(abi::kIsLoader) && header.p_memsz > header.p_filesz &&
          header.p_memsz < kMaxLoaderData) {
        store_zeros_of(header);
      }
      headers.push_back(header);
      if (header.p_type == PT_LOAD) after_loads = headers.size();
    }
    Elf64_Phdr state = segment(PT_LOAD, PF_R | PF_W, layout_.state.begin, layout_.state.end, cfg::kPageSize);
    headers.insert(headers.begin() + static_cast<ptrdiff_t>(after_loads),
                   {state, segment(PT_LOAD, PF_R | PF_X, layout_.runtime, layout_.copy.end, cfg::kPageSize),
                    segment(PT_LOAD, PF_R, layout_.data, layout_.end, cfg::kPageSize)});
    headers.push_back(segment(PT_GNU_EH_FRAME, PF_R, data_.unwind_header.begin, data_.unwind_header.end, 4));
    headers[0].p_filesz = headers[0].p_memsz = headers.size() * sizeof(Elf64_Phdr);
    return headers;
  }

  std::vector<u8> runtime_code() const {
    std::vector<u8> code(runtime::image().begin(), runtime::image().end());
    abi::RuntimeHeader header = runtime::header();
    header.descriptor = i64{layout_.data} - layout_.runtime;
    header.has_stacks = job_.has(abi::kHasStacks) ? 1 : 0;
    if (job_.has(abi::kSwapsReturns)) {
      header.return_table = i64{data_.return_table} - layout_.runtime;
      header.code = i64{image_.code.front().begin} - layout_.runtime;
      header.code_size = image_.code.back().end - image_.code.front().begin + 1;
    }
    store(code, 0, header);
    return code;
  }

  const Job& job_;
  const cfg::Image& image_;
  const Layout& layout_;
  DataSegment data_;
  OutputFile& out_;
  std::vector<u8> original_;
  ByteWriter tail_;  // after the last segment
  u64 position_ = 0;
};

}  // namespace

u64 program_headers_size(const elf::File& file) {
  return (file.segments().size() + kAddedHeaders) * sizeof(Elf64_Phdr);
}

void write_file(const Job& job, DataSegment data, OutputFile& out) { FileWriter(job, std::move(data), out).run(); }

void replace_interpreter(const elf::File& file, const std::string& interpreter, OutputFile& out) {
  std::vector<u8> bytes(file.bytes().begin(), file.bytes().end());
  const Elf64_Phdr* original = file.find_segment(PT_INTERP);
  Elf64_Phdr header = *original;
  header.p_offset = bytes.size();
  header.p_filesz = interpreter.size() + 1;
  store(bytes, file.header().e_phoff + (original - file.segments().data()) * sizeof header, header);
  out.write(bytes);
  out.write(std::string_view(interpreter.c_str(), header.p_filesz));
}

const abi::Descriptor* find_descriptor(Bytes file) {
  if (file.size() < sizeof(abi::Trailer)) return nullptr;
  const auto trailer = ByteReader(file.last(sizeof(abi::Trailer)), "the file").read<abi::Trailer>();
  if (trailer.magic != abi::kDescriptorMagic || trailer.descriptor_offset % alignof(abi::Descriptor) != 0)
    return nullptr;
  const Bytes place = slice(file, trailer.descriptor_offset, sizeof(abi::Descriptor), "the rewritten file");
  const auto* descriptor = reinterpret_cast<const abi::Descriptor*>(place.data());
  return descriptor->magic == abi::kDescriptorMagic && descriptor->image_size <= file.size() ? descriptor : nullptr;
}

}  // namespace tally::rewrite
