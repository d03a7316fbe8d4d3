// Cortex-M. Instructions are one or two halfwords; an IT instruction makes up to four others conditional. A handler is
// an ordinary function, listed in a table of addresses, and the CPU unwinds a trap when it returns to a magic address.
//
// A task switch saves r4-r11. v6-M can only store and load r0-r7, so it passes r8-r11 through those.
#include <algorithm>
#include <bit>
#include <set>

#include "qemu/plugin/decoder.h"

namespace tally::guest {
namespace {

constexpr u32 kSp = 13;
constexpr u32 kLr = 14;
constexpr u32 kPc = 15;
enum SpecialRegister : u32 { kMsp = 8, kPsp = 9, kControl = 20 };

class ThumbRun {
 public:
  void decode(std::span<Instruction> run) {
    for (Instruction& instruction : run) {
      const bool in_it_block = it_remaining_ > 0;
      it_remaining_ -= in_it_block ? 1 : 0;
      const u32 first = instruction.bits & 0xffff;
      instruction.step.length == 2 ? narrow(instruction, first) : wide(instruction, first, instruction.bits >> 16);
      instruction.conditional |= in_it_block;
      instruction.step.may_skip_accesses |= in_it_block;
      instruction.step.undefined &= !in_it_block;
      instruction.on_new_stack = on_new_stack_;
      instruction.edits_return = edits_return_;
    }
    if (high_sets_.mark_whole_sets()) return;
    // Code that never touches r8-r11 can switch tasks without them. So many functions save r4-r7 that it takes more
    // to mark those: the stack pointer must be saved or replaced with them.
    if (reads_stack_pointer_) low_sets_.mark_whole_sets(Access::store);
    if (on_new_stack_) low_sets_.mark_whole_sets(Access::load);
  }

 private:
  struct Origin {
    Instruction* load = nullptr;  // the instruction that loaded this register,
    u32 base = 0;
    u32 offset = 0;
    u32 copy_of = 0;  // or else the high register that it holds
  };

  void narrow(Instruction& out, u32 bits) {
    const u64 pc = out.address + 4;
    const Access access = field(bits, 11, 11) != 0 ? Access::load : Access::store;
    if (bits >> 11 == 0x1c) {
      out.transfer(Flow::jump, pc + sign_extend(field(bits, 10, 0) << 1, 12));
    } else if (bits >> 8 == 0xdf || bits >> 8 == 0xbe) {  // svc, bkpt
      out.flow = Flow::system_call;
    } else if (bits >> 8 == 0xde) {
      out.step.undefined = true;
    } else if (bits >> 12 == 0xd) {
      out.transfer(Flow::jump, pc + sign_extend(field(bits, 7, 0) << 1, 9));
      out.conditional = true;
    } else if ((bits & 0xf500) == 0xb100) {  // cbz, cbnz
      out.transfer(Flow::jump, pc + (field(bits, 9, 9) << 6 | field(bits, 7, 3) << 1));
      out.conditional = true;
    } else if (bits >> 8 == 0xbf && field(bits, 3, 0) != 0) {
      it_remaining_ = 4 - std::countr_zero(bits);
    } else if (bits >> 8 == 0xbf || bits >> 8 == 0xb6) {  // wfi and other hints, cps
      out.invites_trap = true;
    } else if (bits >> 10 == 0x11) {
      high_register_operation(out, bits);
    } else if ((bits & 0xf600) == 0xb400) {  // push, pop
      transfer_list(out, access, kSp, field(bits, 7, 0) | field(bits, 8, 8) << (access == Access::load ? kPc : kLr));
    } else if (bits >> 12 == 0xc) {
      transfer_list(out, access, field(bits, 10, 8), field(bits, 7, 0));
    } else if (bits >> 12 == 0x6) {
      transfer_word(out, access, field(bits, 5, 3), field(bits, 2, 0));
    } else if (bits >> 12 == 0x9) {
      transfer_word(out, access, kSp, field(bits, 10, 8));
    } else if (bits >= 0x4800 && bits < 0x9000) {
      out.access_memory(1);
    }
  }

  void high_register_operation(Instruction& out, u32 bits) {
    enum : u32 { kAdd, kCompare, kMove, kBranch };
    const u32 operation = field(bits, 9, 8);
    const u32 from = field(bits, 6, 3);
    const u32 to = field(bits, 7, 7) << 3 | field(bits, 2, 0);
    if (operation == kBranch && field(bits, 7, 7) != 0) {
      out.transfer_indirectly(Flow::call);
    } else if (operation == kBranch || (operation != kCompare && to == kPc)) {
      out.transfer_indirectly(from == kLr && operation != kAdd ? Flow::ret : Flow::jump);
    } else if (operation == kMove) {
      move(to, from);
    } else if (operation == kAdd && to == kLr) {
      edits_return_ = true;
    }
  }

  void wide(Instruction& out, u32 first, u32 second) {
    const Access access = field(first, 4, 4) != 0 ? Access::load : Access::store;
    const u32 base = field(first, 3, 0);
    const u32 reg = second >> 12;
    if (first >> 11 == 0x1e && second >> 15 != 0) {
      branch_or_control(out, first, second);
    } else if ((first & 0xfe40) == 0xe800) {
      transfer_list(out, access, base, second);
    } else if ((first & 0xfff0) == 0xe8d0 && (second & 0xffe0) == 0xf000) {  // tbb, tbh
      out.access_memory(1);
      out.transfer_indirectly(Flow::jump);
    } else if ((first & 0xfe40) == 0xe840 && (first & 0x120) != 0) {  // ldrd, strd
      out.access_memory(1);
      note_register(out, access, base, reg, 0);
      note_register(out, access, base, field(second, 11, 8), 4);
    } else if ((first & 0xfe40) == 0xe840 || ((first & 0xee00) == 0xec00 && (first & 0x1e0) != 0x40)) {
      out.access_memory(1);  // exclusive and floating-point accesses
      out.step.may_skip_accesses = true;
    } else if ((first & 0xfe60) == 0xf840) {
      transfer_word(out, access, base, reg);
    } else if (first >> 9 == 0x7c && (access == Access::store || reg != kPc)) {  // bytes and halfwords, but no hints
      out.access_memory(1);
    } else if ((first & 0xffd0) == 0xfb90) {  // a division can trap
      out.step.may_stop = true;
    } else if (first == 0xea4f && (second & 0x70f0) == 0) {
      move(field(second, 11, 8), field(second, 3, 0));
    }
  }

  void branch_or_control(Instruction& out, u32 first, u32 second) {
    const u64 pc = out.address + 4;
    const u32 sign = field(first, 10, 10);
    const u32 j1 = field(second, 13, 13);
    const u32 j2 = field(second, 11, 11);
    const u32 low = field(second, 10, 0) << 1;
    if (field(second, 12, 12) != 0) {
      const u32 offset = sign << 24 | (j1 ^ sign ^ 1) << 23 | (j2 ^ sign ^ 1) << 22 | field(first, 9, 0) << 12 | low;
      out.transfer(field(second, 14, 14) != 0 ? Flow::call : Flow::jump,
                   static_cast<u32>(pc + sign_extend(offset, 25)));
    } else if (field(second, 14, 14) != 0) {  // the loops of v8.1-M
      out.transfer_indirectly(Flow::jump);
      out.conditional = true;
    } else if (field(first, 9, 7) != 7) {
      out.transfer(Flow::jump, pc + sign_extend(sign << 20 | j2 << 19 | j1 << 18 | field(first, 5, 0) << 12 | low, 21));
      out.conditional = true;
    } else if (sign != 0) {
      out.step.undefined = true;
    } else {  // msr, mrs, hints and barriers
      const u32 special = field(second, 7, 0);
      const bool writes = (first & 0xffe0) == 0xf380;
      on_new_stack_ |= writes && (special == kMsp || special == kPsp || special == kControl);
      reads_stack_pointer_ |= first == 0xf3ef && (special == kMsp || special == kPsp);
      out.invites_trap = true;
    }
  }

  void move(u32 to, u32 from) {
    // Epilogues restore the stack pointer from the frame pointer (r7 or r11), which Clang passes through r4.
    if (to == kSp) on_new_stack_ = from != 4 && from != 7 && from != 11;
    edits_return_ |= to == kLr;
    reads_stack_pointer_ |= from == kSp && to != 7;
    const Origin origin = origins_[from];
    if (to >= 8 && origin.load != nullptr) high_sets_.note(*origin.load, Access::load, origin.base, to, origin.offset);
    origins_[to] = {.copy_of = from >= 8 ? from : 0};
  }

  void transfer_word(Instruction& out, Access access, u32 base, u32 reg) {
    out.access_memory(1);
    edits_return_ |= access == Access::store && base == kSp && reg != kLr;
    note_register(out, access, base, reg, 0);
  }

  void transfer_list(Instruction& out, Access access, u32 base, u32 list) {
    out.access_memory(std::popcount(list));
    for (u32 offset = 0; list != 0; list &= list - 1, offset += 4) {
      note_register(out, access, base, std::countr_zero(list), offset);
    }
  }

  void note_register(Instruction& out, Access access, u32 base, u32 reg, u32 offset) {
    const u32 copy_of = access == Access::store ? origins_[reg].copy_of : 0;
    high_sets_.note(out, access, base, copy_of != 0 ? copy_of : reg, offset);
    if (out.step.length == 2) low_sets_.note(out, access, base, reg, offset);
    if (access == Access::store) return;
    origins_[reg] = reg < 8 ? Origin{&out, base, offset} : Origin{};
    on_new_stack_ |= reg == kSp;
    edits_return_ |= reg == kLr && base != kSp;
    if (reg == kPc) out.transfer_indirectly(base == kSp ? Flow::ret : Flow::jump);
  }

  int it_remaining_ = 0;
  bool on_new_stack_ = false;
  bool edits_return_ = false;
  bool reads_stack_pointer_ = false;
  Origin origins_[16];
  RegisterSets low_sets_{4, 7};
  RegisterSets high_sets_{8, 11};
};

// The table holds the first stack pointer, the reset address, and then the handlers, with their Thumb bit.
std::vector<Vector> read_vector_table(const Image& image, u64 address, u64 size) {
  constexpr u64 kAlignment = 128;
  constexpr u64 kMaxEntries = 512;
  constexpr u32 kReservedEntries = 0x2780;  // vendors keep checksums in these
  constexpr u32 kFaultEntries = 0x78;
  const auto is_handler = [&](u32 word) { return word % 2 == 1 && !image.bytes_at(word - 1).empty(); };

  ByteReader in(image.bytes_at(address), "the vector table");
  size = std::min({size, in.remaining(), 4 * kMaxEntries});
  if (address % kAlignment != 0 || size < 12 || in.read<u32>() % 4 != 0) return {};
  const auto reset = in.read<u32>();
  if (reset != 0 && !is_handler(reset)) return {};
  std::vector<Vector> vectors;
  for (u32 number = 2; in.position() + 4 <= size; number++) {
    const auto word = in.read<u32>();
    const u32 bit = number < 32 ? 1U << number : 0;
    if (word == 0 || word == reset || (bit & kReservedEntries) != 0) continue;
    if (!is_handler(word)) break;
    if (word > address) size = std::min(size, word - address);
    vectors.push_back({word - 1U, (bit & kFaultEntries) != 0 ? kFaults : kInterrupts, number});
  }
  return vectors;
}

bool names_vectors(std::string_view name) {
  return name.find("vector") != std::string_view::npos || name.find("Vector") != std::string_view::npos ||
         name.ends_with("intvec");
}

class ThumbDecoder : public Decoder {
 public:
  u8 length_of(u32 bits) const override { return field(bits, 15, 11) >= 0x1d ? 4 : 2; }

  std::vector<Vector> decode(std::span<Instruction> run) const override {
    ThumbRun().decode(run);
    return {};
  }

  // A table is what its name says, and what the image starts with.
  std::vector<Vector> vectors_in(const Image& image) const override {
    std::vector<Vector> vectors;
    std::set<u64> tables;
    const auto add = [&](u64 address, u64 size) {
      if (!tables.insert(address).second) return;
      for (const Vector& vector : read_vector_table(image, address, size)) vectors.push_back(vector);
    };
    if (const elf::File* elf = image.elf()) {
      for (const elf::Symbol& symbol : elf->symbols(SHT_SYMTAB)) {
        if (symbol.type == STT_OBJECT && names_vectors(symbol.name)) add(symbol.address, symbol.size);
      }
      for (const elf::Section& section : elf->sections()) {
        if (names_vectors(section.name)) add(section.header.sh_addr, section.header.sh_size);
      }
    }
    add(lowest_address(image), ~u64{0});
    return vectors;
  }

  bool handlers_return_like_functions() const override { return true; }

 private:
  // A segment may start with the ELF header, before its first section.
  static u64 lowest_address(const Image& image) {
    if (image.elf() == nullptr || image.elf()->sections().empty()) return image.segments()[0].address;
    u64 lowest = ~u64{0};
    for (const elf::Section& section : image.elf()->sections()) {
      const Elf64_Shdr& header = section.header;
      if (header.sh_type != SHT_PROGBITS || (header.sh_flags & SHF_ALLOC) == 0 || header.sh_size == 0) continue;
      lowest = std::min(lowest, header.sh_addr);
    }
    return lowest;
  }
};

}  // namespace

std::unique_ptr<Decoder> make_thumb_decoder() { return std::make_unique<ThumbDecoder>(); }

}  // namespace tally::guest
