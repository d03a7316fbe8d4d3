// Firmware under qemu-system-*. Several CPUs either take turns on one thread, as under -icount, or have a thread each.
#include <algorithm>
#include <csignal>
#include <mutex>
#include <optional>

#include "qemu/plugin/internals.h"
#include "qemu/plugin/registers.h"
#include "qemu/plugin/translation.h"

namespace tally::guest {
namespace {

using namespace qemu;

struct Slot {
  Cpu* cpu = nullptr;  // made when it first runs
  u64* progress = nullptr;
  void* state = nullptr;  // see state_of_running_cpu()
};

// A block of Arm code whose instruction set will show only when it runs.
struct UndecodedBlock {
  std::vector<RawInstruction> instructions;
  Block* block = nullptr;
};

std::span<Slot> slots;
const InlineProgress* inline_progress;
bool takes_turns_at_one_word;  // several CPUs use Status::shared_progress
bool adds_by_callback;         // QEMU cannot add to a word for each of several CPUs
// Where CPUs take turns, newer QEMUs (10.0 to 11.1) compile the index of the CPU that translates a block into it,
// though all CPUs run that block. CPUs are then told apart by their states.
bool distrusts_indices;
Slot* word_owner;
[[gnu::tls_model("initial-exec")]] thread_local Slot* running_slot;
std::optional<InstructionSet> first_set;  // that the first CPU started in

void own_shared_word(Slot& slot) {
  Status& status = plugin.guest->file.status();
  if (plugin.guest->has_ended()) return;
  if (word_owner != nullptr) word_owner->cpu->row().progress = status.shared_progress;
  status.shared_progress = slot.cpu->row().progress;
  status.progress_owner = plugin.guest->file.counters().cpus.index_of(slot.cpu->row());
  word_owner = &slot;
}

[[gnu::noinline]] void add_cpu(unsigned index, void* state) {
  guarded([&] {
    Guest& guest = *plugin.guest;
    const CounterFile::Lock guard = guest.file.lock();
    if (index >= slots.size()) fail("the board has more CPUs than QEMU says; give their number with -smp");
    std::unique_ptr<Registers> registers = make_registers(state, index);
    const InstructionSet set = registers->instruction_set();
    if (architecture_of(first_set.value_or(set)) != architecture_of(set)) {
      fail("the board runs CPUs of different kinds at once, and tally follows one kind; start only those of one kind");
    }
    first_set = set;
    guest.file.status().architecture = architecture_of(set);
    Slot& slot = *(running_slot = &slots[index]);
    slot.cpu = slots.size() == 1 ? new (first_cpu.storage) Cpu(guest, index, std::move(registers), 0)
                                 : new Cpu(guest, index, std::move(registers), 0);
    slot.state = state;
    slot.cpu->row().has_progress = true;
    slot.progress = adds_by_callback ? &slot.cpu->row().progress : inline_progress->word_of(index);
    if (!adds_by_callback && inline_progress->is_shared()) own_shared_word(slot);
    *slot.progress = kNoBlock;
    if (slots.size() == 1) first_cpu.progress = slot.progress;
  });
}

// A CPU that has translated a block has run, so an index whose slot is free is the caller's own. Failing that, CPUs are
// numbered in the order in which they start.
[[gnu::noinline]] Slot& slot_with_state(void* state, unsigned index) {
  const CounterFile::Lock guard = plugin.guest->file.lock();
  if (const auto known = std::ranges::find(slots, state, &Slot::state); known != slots.end())
    return *(running_slot = &*known);
  if (index < slots.size() && slots[index].cpu != nullptr)
    index = std::ranges::find(slots, nullptr, &Slot::cpu) - slots.begin();
  add_cpu(index, state);
  return *running_slot;
}

// At the start of a block.
[[gnu::always_inline]] inline Slot& slot_of(unsigned index) {
  if (distrusts_indices) {
    void* const state = state_of_running_cpu();
    return running_slot != nullptr && running_slot->state == state ? *running_slot : slot_with_state(state, index);
  }
  if (index >= slots.size() || slots[index].cpu == nullptr) [[unlikely]] {
    add_cpu(index, state_of_running_cpu());
  }
  Slot& slot = slots[index];
  if (takes_turns_at_one_word && word_owner != &slot) [[unlikely]] {
    own_shared_word(slot);
  }
  return slot;
}

// Later in a block.
Slot& current_slot(unsigned index) { return distrusts_indices ? *running_slot : slots[index]; }

struct AnyCpu {
  template <Entrance kLikely>
  static void on_block(unsigned index, void* block) {
    const Slot& slot = slot_of(index);
    enter_block<kLikely>(*slot.cpu, *slot.progress, *static_cast<Block*>(block));
  }
};

// For blocks that are translated once the only CPU exists.
struct OnlyCpu {
  template <Entrance kLikely>
  static void on_block(unsigned /*index*/, void* block) {
    enter_block<kLikely>(first_cpu.get(), *first_cpu.progress, *static_cast<Block*>(block));
  }
};

void on_undecoded_block(unsigned index, void* data) {
  const Slot& slot = slot_of(index);
  UndecodedBlock& undecoded = *static_cast<UndecodedBlock*>(data);
  if (std::atomic_ref(undecoded.block).load() == nullptr) {
    guarded([&] {
      const CounterFile::Lock guard = plugin.guest->file.lock();
      Translation translation = translation_in(slot.cpu->registers().instruction_set(), undecoded.instructions);
      translation.stops_everywhere = true;
      std::atomic_ref(undecoded.block) = &plugin.guest->code.add(translation);
    });
  }
  enter_block<Entrance::jump>(*slot.cpu, *slot.progress, *undecoded.block);
}

// QEMU does not say whether a block is A32 or Thumb, but the sizes of its instructions nearly always do.
std::optional<InstructionSet> instruction_set_of(const std::vector<RawInstruction>& instructions) {
  if (plugin.target == InstructionSet::riscv32 || plugin.target == InstructionSet::riscv64) return plugin.target;
  if (!first_set || architecture_of(*first_set) != Architecture::arm) return first_set;
  constexpr u64 kSmallestPage = 1024;
  for (const RawInstruction& instruction : instructions) {
    if (instruction.size == 2 || instruction.address % 4 != 0) return InstructionSet::t32;
    const bool may_have_wrong_size = (instruction.address + 4) % kSmallestPage == 0;
    if (!is_wide_thumb(instruction.bits) && !may_have_wrong_size) return InstructionSet::a32;
  }
  return std::nullopt;
}

void count_progress_before(InstructionHandle* instruction) {
  if (!adds_by_callback) return inline_progress->add_before(instruction);
  const auto add = [](unsigned index, void*) { ++*current_slot(index).progress; };
  qemu_plugin_register_vcpu_insn_exec_cb(instruction, add, kNoRegisters, nullptr);
}

// A block of one instruction may be the replay of a device access. That has no callback at its start, which would have
// shown that another CPU has had a turn since.
void count_accesses(InstructionHandle* instruction, size_t block_size) {
  const bool needs_callback = adds_by_callback || (takes_turns_at_one_word && block_size == 1);
  if (!needs_callback) return inline_progress->add_after_accesses(instruction);
  const auto add = [](unsigned index, u32, u64, void*) { *slot_of(index).progress += kAccess; };
  // An access that one of QEMU's helpers makes shows no state.
  const auto add_by_state = [](unsigned, u32, u64, void*) {
    const auto known = std::ranges::find(slots, state_of_running_cpu(), &Slot::state);
    *(known != slots.end() ? *(running_slot = &*known) : *running_slot).progress += kAccess;
  };
  qemu_plugin_register_vcpu_mem_cb(instruction, distrusts_indices ? +add_by_state : +add, kNoRegisters, kLoadsAndStores,
                                   nullptr);
}

void on_wait(unsigned index, void* /*data*/) {
  guarded([&] { current_slot(index).cpu->note_wait(); });
}

void on_save(unsigned index, u32 /*description*/, u64 address, void* /*data*/) {
  guarded([&] { current_slot(index).cpu->note_save_on_task_stack(address); });
}

void instrument(qemu::Translation* translation, std::span<const Instruction> instructions) {
  for (size_t i = 0; i < instructions.size(); i++) {
    InstructionHandle* handle = qemu_plugin_tb_get_insn(translation, i);
    const Instruction& instruction = instructions[i];
    if (i > 0 && instructions[i - 1].row.may_stop) count_progress_before(handle);
    if (i + 1 == instructions.size() && instruction.row.accesses > 0) count_accesses(handle, instructions.size());
    if (instruction.effect == SystemEffect::wait)
      qemu_plugin_register_vcpu_insn_exec_cb(handle, on_wait, kNoRegisters, nullptr);
    if (instruction.saves_on_task_stack) {
      qemu_plugin_register_vcpu_mem_cb(handle, on_save, kNoRegisters, kLoadsAndStores, nullptr);
    }
  }
}

// Makes the progress of every CPU visible to tally.
void publish_progress() {
  if (inline_progress->is_shared() || plugin.guest->has_ended()) return;
  for (const Slot& slot : slots) {
    if (slot.cpu != nullptr) slot.cpu->row().progress = *slot.progress;
  }
}

// QEMU reads its options after it has loaded the plugin.
void start() {
  Guest& guest = *plugin.guest;
  const std::optional<bool> is_parallel = do_cpus_run_in_parallel();
  if (slots.size() > 1 && is_parallel.value_or(true)) guest.file.set_parallel();
  distrusts_indices = slots.size() > 1 && !inline_progress->is_shared() && !is_parallel.value_or(false);
  adds_by_callback = distrusts_indices || (inline_progress->is_shared() && guest.file.is_parallel());
  takes_turns_at_one_word = inline_progress->is_shared() && slots.size() > 1 && !adds_by_callback;
  guest.clock = find_guest_clock();
  guest.file.status().knows_sleep_time = guest.clock != nullptr;
}

void on_translation(qemu::Translation* translation) {
  static std::once_flag once;
  std::call_once(once, start);
  std::vector<RawInstruction> instructions = read_instructions(translation);
  if (instructions.empty()) return;
  const CounterFile::Lock guard = plugin.guest->file.lock();
  const std::optional<InstructionSet> set = instruction_set_of(instructions);
  if (!set) {
    Instruction anything;
    anything.access_memory(1);
    instrument(translation, std::vector(instructions.size(), anything));
    qemu_plugin_register_vcpu_tb_exec_cb(translation, on_undecoded_block, kReadsRegisters,
                                         new UndecodedBlock{std::move(instructions)});
    return;
  }
  if (!first_set) plugin.guest->file.status().architecture = architecture_of(*set);
  Block& block = plugin.guest->code.add(translation_in(*set, instructions));
  const bool has_only_cpu = first_cpu.progress != nullptr;
  qemu_plugin_register_vcpu_tb_exec_cb(translation,
                                       has_only_cpu ? block_callback<OnlyCpu>(block) : block_callback<AnyCpu>(block),
                                       kReadsRegisters, &block);
  instrument(translation, block.instructions);
}

void on_trap(unsigned index, int kind, u64 from, u64 /*to*/) {
  if (distrusts_indices || index >= slots.size() || slots[index].cpu == nullptr) return;
  slots[index].cpu->note_trap(kind == kInterrupt, from);
}

template <bool kIsStill>
void on_idle_change(unsigned index) {
  if (index >= slots.size() || slots[index].cpu == nullptr || plugin.guest->has_ended()) return;
  const Slot& slot = slots[index];
  if (!inline_progress->is_shared()) slot.cpu->row().progress = *slot.progress;
  slot.cpu->row().is_still = kIsStill;
}

void on_exit() {
  const CounterFile::Lock guard = plugin.guest->file.lock();
  // QEMU ends on a CPU's own thread when the guest stores to a device that powers off. That store counts.
  const Slot* storing = takes_turns_at_one_word ? word_owner : running_slot;
  if (running_slot != nullptr && !plugin.guest->has_ended()) *storing->progress += kAccess;
  publish_progress();
  for (const Slot& slot : slots) {
    if (slot.cpu != nullptr) slot.cpu->note_end();
  }
  plugin.guest->end_quietly();
}

}  // namespace

void start_system_mode(unsigned cpus) {
  slots = {new Slot[cpus], cpus};
  inline_progress = new InlineProgress;
  qemu_plugin_register_vcpu_tb_trans_cb(plugin.id, event_callback<on_translation>(), nullptr);
  qemu_plugin_register_vcpu_idle_cb(plugin.id, event_callback<on_idle_change<true>>(), nullptr);
  qemu_plugin_register_vcpu_resume_cb(plugin.id, event_callback<on_idle_change<false>>(), nullptr);
  qemu_plugin_register_atexit_cb(plugin.id, event_callback<on_exit>(), nullptr);
  if (qemu_plugin_register_vcpu_discon_cb != nullptr) {
    qemu_plugin_register_vcpu_discon_cb(plugin.id, kInterrupt | kException, event_callback<on_trap>(), nullptr);
  }
  // QEMU aborts when a Cortex-M CPU locks up.
  struct sigaction action{};
  action.sa_handler = [](int number) {
    publish_progress();
    std::raise(number);
  };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  sigaction(SIGABRT, &action, nullptr);
}

}  // namespace tally::guest
