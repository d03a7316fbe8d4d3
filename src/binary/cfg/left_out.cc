// Finds the code that cannot run as a copy, because something else knows it by its addresses. It is taken out of
// Image::code, so later stages treat it as they treat another module that is not rewritten.
#include <algorithm>
#include <utility>

#include "base/support/error.h"
#include "binary/cfg/image.h"

namespace tally::cfg {
namespace {

// The kernel's struct rseq_cs.
struct SequenceDescriptor {
  u32 version;
  u32 flags;
  u64 start;
  u64 length;
  u64 abort;
};

// The word before every abort handler, inside a `ud1` or a `nopl` so that disassemblers stay in step.
constexpr std::string_view kSignature = "\x53\x30\x05\x53";
constexpr std::string_view kSignatureOpcodes[] = {"\x0f\xb9\x3d", "\x0f\x1f\x05"};

}  // namespace

void Image::leave_out(Range range, LeftOut::Cause cause) {
  const auto whole = code.begin() + (range_of(range.begin) - code.data());
  range.end = std::min(range.end, whole->end);
  left_out.push_back({range, cause});
  const Range rest{range.end, std::exchange(whole->end, range.begin)};
  code.insert(whole + 1, rest);
  std::erase_if(code, [](const Range& other) { return other.begin == other.end; });
  std::erase_if(starts, [&](const DeclaredStart& start) { return range.holds(start.address); });
  std::erase_if(landing_pads, [&](u32 pad) { return range.holds(pad); });
  std::erase_if(code_pointers, [&](u32 pointer) { return range.holds(pointer); });
  if (code.empty()) fail("all of its code must run where it is");
}

bool Image::leave_out_function(u32 address, LeftOut::Cause cause) {
  const auto after = std::ranges::upper_bound(starts, address, {}, &DeclaredStart::address);
  if (!is_code(address) || after == starts.begin() || address >= after[-1].end) return false;
  leave_out({after[-1].address, after[-1].end}, cause);
  return true;
}

// These are bound up with their own machine code throughout. Mono decodes the calls and stubs of its precompiled
// libraries. CoreCLR copies some of its functions as templates, and compares others. A program from .NET's Native AOT
// has its threads' return addresses replaced for each collection. Valgrind's tools, which are static and often
// stripped, run some of their own functions on the CPU that they simulate.
void Image::refuse_engines() const {
  if (has_symbol("mono_aot_file_info")) fail("Mono reads its code, which must therefore run where it is");
  if (has_symbol("g_dacTable") || file.find_section("__managedcode") != nullptr) {
    fail("the runtime of .NET reads its code, which must therefore run where it is");
  }
  if (!is_relocatable && file.find_segment(PT_INTERP) == nullptr &&
      to_text(file.bytes()).find("Valgrind's memory management") != std::string_view::npos) {
    fail("valgrind reads its code, which must therefore run where it is");
  }
}

// V8's built-in code is JIT output that was saved at build time: its collector looks return addresses up in it.
void Image::leave_out_embedded_engines() {
  const auto blob = std::ranges::find_if(symbols_, [&](const elf::Symbol& symbol) {
    return symbol.name.starts_with("v8_Default_embedded_blob_code") && is_code(symbol.address - base);
  });
  if (blob == symbols_.end()) return;
  const auto next = std::ranges::upper_bound(frames.fdes, blob->address, {}, &unwind::Fde::start);
  leave_out({static_cast<u32>(blob->address - base),
             next != frames.fdes.end() ? static_cast<u32>(next->start - base) : ~u32{0}},
            LeftOut::embedded_engine);
}

// The kernel restarts a sequence if it interrupts a thread between two addresses that a descriptor gives. Descriptors
// can lie in any data, or be made at run time, but their abort handlers all follow the same signature.
void Image::leave_out_restartable_sequences() {
  std::vector<u32> handlers;
  std::vector<u32> marked;
  for (const Range& range : code) {
    const std::string_view bytes = to_text(code_at(range.begin));
    for (size_t at = bytes.find(kSignature); at != std::string_view::npos; at = bytes.find(kSignature, at + 1)) {
      handlers.push_back(static_cast<u32>(range.begin + at + kSignature.size()));
      const auto ends_with = [&](std::string_view opcode) { return bytes.substr(0, at).ends_with(opcode); };
      if (std::ranges::any_of(kSignatureOpcodes, ends_with)) marked.push_back(static_cast<u32>(range.begin + at));
    }
  }
  const auto pointer_at = [&](u64 address, u64 stored) {
    const elf::Relocation* relocation = relocation_at(static_cast<u32>(address - base));
    return (relocation != nullptr ? relocation->addend : stored) - base;
  };
  std::vector<u32> sequences;
  for (const Elf64_Phdr& segment : file.segments()) {
    if (segment.p_type != PT_LOAD || handlers.empty()) continue;
    ByteReader in(file.content(segment), file.name());
    in.take(std::min(-segment.p_vaddr % sizeof(SequenceDescriptor), in.remaining()));
    while (in.remaining() >= sizeof(SequenceDescriptor)) {
      const u64 address = segment.p_vaddr + in.position();
      const auto descriptor = in.read<SequenceDescriptor>();
      if (descriptor.version != 0 || descriptor.length - 1 >= kPageSize ||
          !std::ranges::binary_search(handlers,
                                      pointer_at(address + offsetof(SequenceDescriptor, abort), descriptor.abort))) {
        continue;
      }
      sequences.push_back(
          static_cast<u32>(pointer_at(address + offsetof(SequenceDescriptor, start), descriptor.start)));
    }
  }
  for (const u32 address : sequences) {
    if (!leave_out_function(address, LeftOut::restartable_sequence) && is_code(address)) {
      fail("it has a restartable sequence, which must run where it is, in code whose extent nothing gives");
    }
  }
  for (const u32 address : marked) leave_out_function(address, LeftOut::restartable_sequence);
}

}  // namespace tally::cfg
