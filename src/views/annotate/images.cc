// Views read code from ELF files, so an image is wrapped in one that has only segments.
//
// A profile does not say where a raw image was loaded. Its direct jumps and calls do: only at the right origin are
// the bytes at each one's address an instruction with that target.
#include "views/annotate/images.h"

#include <algorithm>

#include "base/support/error.h"
#include "binary/disasm/disassembler.h"
#include "binary/symbols/firmware_image.h"
#include "profile/model/query.h"

namespace tally::annotate {
namespace {

using Segments = std::vector<guest::Image::Segment>;

template <typename Header, typename Segment>
std::vector<u8> wrap(u8 elf_class, u16 machine, const Segments& segments) {
  Header header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, elf_class, ELFDATA2LSB, EV_CURRENT},
                .e_type = ET_EXEC,
                .e_machine = machine,
                .e_version = EV_CURRENT,
                .e_phoff = sizeof header,
                .e_ehsize = sizeof header,
                .e_phentsize = sizeof(Segment),
                .e_phnum = static_cast<u16>(std::min<size_t>(segments.size(), PN_XNUM - 1))};
  ByteWriter out;
  out.write(header);
  u64 offset = sizeof header + header.e_phnum * sizeof(Segment);
  for (const auto& [address, bytes] : std::span(segments).first(header.e_phnum)) {
    Segment segment{.p_type = PT_LOAD, .p_flags = PF_R | PF_X};
    segment.p_offset = std::exchange(offset, offset + bytes.size());
    segment.p_vaddr = address;
    segment.p_filesz = segment.p_memsz = bytes.size();
    out.write(segment);
  }
  for (const auto& segment : segments) out.append(segment.bytes);
  return out.release();
}

std::vector<u8> as_elf(Architecture architecture, const Segments& segments) {
  switch (architecture) {
    case Architecture::thumb: return wrap<Elf32_Ehdr, Elf32_Phdr>(ELFCLASS32, EM_ARM, segments);
    case Architecture::riscv32: return wrap<Elf32_Ehdr, Elf32_Phdr>(ELFCLASS32, EM_RISCV, segments);
    case Architecture::riscv64: return wrap<Elf64_Ehdr, Elf64_Phdr>(ELFCLASS64, EM_RISCV, segments);
    default: return wrap<Elf64_Ehdr, Elf64_Phdr>(ELFCLASS64, EM_AARCH64, segments);
  }
}

// Most branches, rather than all: one whose target comes from the instruction before it cannot be checked alone.
bool branches_fit(std::span<const Edge> edges, Bytes image, u64 origin, disasm::Disassembler& disassembler) {
  size_t misfits = 0;
  return std::ranges::all_of(edges, [&](const Edge& edge) {
    const auto instruction = disassembler.decode(image.subspan(edge.from - origin), edge.from);
    return (instruction && instruction->target == edge.to) || ++misfits <= edges.size() / 2;
  });
}

std::optional<u64> find_origin(const Module& module, Bytes image) {
  constexpr u64 kAlignment = 16;
  constexpr size_t kSamples = 16;
  std::vector<Edge> edges;
  std::ranges::copy_if(module.edges, std::back_inserter(edges),
                       [](const Edge& edge) { return edge.kind != EdgeKind::fall_through && !edge.indirect; });
  if (edges.empty()) return std::nullopt;
  const u64 highest = edges.front().from;
  const u64 lowest = edges.back().from + 1 - std::min<u64>(edges.back().from + 1, image.size());
  std::vector<Edge> samples;
  for (size_t i = 0; i < edges.size(); i += edges.size() / kSamples + 1) samples.push_back(edges[i]);

  const std::vector<u8> empty = as_elf(module.architecture, {});
  const auto disassembler = disasm::make_disassembler(elf::File(empty, module.path), disasm::Syntax::intel);
  std::optional<u64> found;
  for (u64 origin = align_up(lowest, kAlignment); origin >= lowest && origin <= highest; origin += kAlignment) {
    if (branches_fit(samples, image, origin, *disassembler) && std::exchange(found, origin)) return std::nullopt;
  }
  return found;
}

bool may_be_image(const Module& module) {
  return symbols::has_file(module) && module.build_id.empty() && module.architecture != Architecture::unknown &&
         module.architecture != Architecture::x86_64;
}

}  // namespace

void adopt_images(const Profile& profile, symbols::Binaries& binaries) {
  for (ModuleId id = 0; id < profile.modules.size(); id++) {
    const Module& module = profile.modules[id];
    const std::string path = may_be_image(module) ? symbols::locate_image(module, binaries.search()) : "";
    if (path.empty()) continue;
    guest::Image image(path);
    if (image.is_raw()) {
      const std::optional<u64> origin = find_origin(module, image.file_bytes());
      if (!origin) continue;
      image.number_from(*origin);
    }
    binaries.adopt(id, as_elf(module.architecture, image.segments()));
  }
}

}  // namespace tally::annotate
