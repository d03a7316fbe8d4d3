#include "qemu/plugin/translation.h"

#include <algorithm>
#include <cstring>

namespace tally::guest {

using namespace qemu;

std::vector<RawInstruction> read_instructions(const qemu::Translation* translation) {
  std::vector<RawInstruction> instructions(qemu_plugin_tb_n_insns(translation));
  for (size_t i = 0; i < instructions.size(); i++) {
    const InstructionHandle* handle = qemu_plugin_tb_get_insn(translation, i);
    RawInstruction& instruction = instructions[i];
    instruction.address = qemu_plugin_insn_vaddr(handle);
    instruction.size = std::min(qemu_plugin_insn_size(handle), sizeof instruction.bits);
    const void* bytes = qemu_plugin_insn_data(handle, &instruction.bits, instruction.size);
    if (plugin.version < 3) std::memcpy(&instruction.bits, bytes, instruction.size);
  }
  return instructions;
}

// QEMU 7.2 gives too great a size for a short Thumb instruction before one that lies across a page edge, so lengths
// come from the decoder.
Translation translation_in(InstructionSet set, const std::vector<RawInstruction>& instructions) {
  Translation translation{set};
  for (const RawInstruction& raw : instructions) {
    if (!translation.instructions.empty() && translation.instructions.back().end() != raw.address) {
      fail("the guest runs 32-bit code on a 64-bit CPU at {:#x}, which tally cannot follow", raw.address);
    }
    translation.instructions.push_back(undecoded(set, raw.address, raw.bits));
  }
  return translation;
}

// Each CPU's word gets a cache line of its own.
InlineProgress::InlineProgress() : scoreboard_(plugin.version > 1 ? qemu_plugin_scoreboard_new(64) : nullptr) {}

u64* InlineProgress::word_of(unsigned cpu) const {
  if (is_shared()) return &plugin.guest->file.status().shared_progress;
  return static_cast<u64*>(qemu_plugin_scoreboard_find(scoreboard_, cpu));
}

void InlineProgress::add_before(InstructionHandle* instruction) const {
  if (is_shared()) return qemu_plugin_register_vcpu_insn_exec_inline(instruction, kAdd, word_of(0), 1);
  qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(instruction, kAdd, {scoreboard_, 0}, 1);
}

void InlineProgress::add_after_accesses(InstructionHandle* instruction) const {
  if (is_shared()) return qemu_plugin_register_vcpu_mem_inline(instruction, kLoadsAndStores, kAdd, word_of(0), kAccess);
  qemu_plugin_register_vcpu_mem_inline_per_vcpu(instruction, kLoadsAndStores, kAdd, {scoreboard_, 0}, kAccess);
}

}  // namespace tally::guest
