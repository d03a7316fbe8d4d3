// Linux programs under qemu-aarch64 and qemu-riscv*. Each thread of the program is a thread of QEMU.
#include <pthread.h>
#include <sched.h>

#include "qemu/plugin/internals.h"
#include "qemu/plugin/registers.h"
#include "qemu/plugin/translation.h"

namespace tally::guest {
namespace {

using namespace qemu;

// AArch64 and RISC-V share these numbers.
enum SystemCall : i64 {
  kExitGroup = 94,
  kSigaction = 134,
  kSigreturn = 139,
  kMunmap = 215,
  kMremap = 216,
  kClone = 220,
  kExecve = 221,
  kMmap = 222,
};

// The result of a call that QEMU has put off, to deliver a signal first.
constexpr i64 kRestart = -512;

[[gnu::tls_model("initial-exec")]] thread_local Cpu* cpu;
[[gnu::tls_model("initial-exec")]] thread_local u64* progress;
const InlineProgress* inline_progress;
u64 guest_base;  // where QEMU keeps the program's address 0

[[gnu::noinline]] void begin_thread(unsigned index, void* state, Block& block) {
  guarded([&] {
    static thread_local std::unique_ptr<Cpu> owner;
    Guest& guest = *plugin.guest;
    const CounterFile::Lock guard = guest.file.lock();
    const u32 number = guest.file.counters().cpus.size;
    if (number > 0) owner = std::make_unique<Cpu>(guest, number, make_registers(state, index), guest_base);
    cpu =
        number > 0 ? owner.get() : new (first_cpu.storage) Cpu(guest, number, make_registers(state, index), guest_base);
    cpu->row().has_progress = !guest.file.is_parallel();
    progress = guest.file.is_parallel() ? &cpu->row().progress : inline_progress->word_of(index);
    if (progress == &guest.file.status().shared_progress) guest.file.status().progress_owner = 0;
    if (number == 0) first_cpu.progress = progress;
  });
  enter_block_slowly(*cpu, *progress, block);
}

struct AnyThread {
  template <Entrance kLikely>
  static void on_block(unsigned index, void* data) {
    Block& block = *static_cast<Block*>(data);
    cpu != nullptr ? enter_block<kLikely>(*cpu, *progress, block) : begin_thread(index, state_of_running_cpu(), block);
  }
};

// For blocks that are translated while the program has one thread.
struct FirstThread {
  template <Entrance kLikely>
  static void on_block(unsigned index, void* data) {
    Block& block = *static_cast<Block*>(data);
    if (first_cpu.progress != nullptr) [[likely]] {
      return enter_block<kLikely>(first_cpu.get(), *first_cpu.progress, block);
    }
    cpu != nullptr ? enter_block_of_any_thread(block) : begin_thread(index, state_of_running_cpu(), block);
  }

  [[gnu::noinline]] static void enter_block_of_any_thread(Block& block) {
    enter_block<Entrance::jump>(*cpu, *progress, block);
  }
};

void on_translation(qemu::Translation* handle) {
  const std::vector<RawInstruction> instructions = read_instructions(handle);
  if (instructions.empty()) return;
  Guest& guest = *plugin.guest;
  const CounterFile::Lock guard = guest.file.lock();
  const void* host_address = qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(handle, 0));
  if (host_address != nullptr) guest_base = reinterpret_cast<u64>(host_address) - instructions[0].address;
  Translation translation = translation_in(plugin.target, instructions);
  translation.host_address = guest_base + instructions[0].address;
  Block& block = guest.code.add(translation);
  RunCallback* callback =
      guest.file.is_parallel() ? block_callback<AnyThread>(block) : block_callback<FirstThread>(block);
  qemu_plugin_register_vcpu_tb_exec_cb(handle, callback, kReadsRegisters, &block);
  if (guest.file.is_parallel()) return;
  for (u32 i = 1; i < block.size; i++) {
    if (block.instructions[i - 1].row.may_stop) inline_progress->add_before(qemu_plugin_tb_get_insn(handle, i));
  }
  if (block.last.row.accesses > 0) inline_progress->add_after_accesses(qemu_plugin_tb_get_insn(handle, block.size - 1));
}

// Counting the progress of each thread would take a callback for each memory access. It is needed only for a fault that
// kills the program, since the frame of a signal that is handled says where its block stopped.
void expect_threads() {
  Guest& guest = *plugin.guest;
  guest.code.stop_counting_progress();
  guest.file.set_parallel();
  guest.file.status().progress_owner = kNone;
  first_cpu.progress = nullptr;
  cpu->row().has_progress = false;
  progress = &cpu->row().progress;
}

void on_system_call(unsigned /*index*/, i64 number, u64 first, u64 second) {
  Guest& guest = *plugin.guest;
  Status& status = guest.file.status();
  cpu->row().progress = *progress;
  cpu->row().is_still = true;
  if (number == kSigaction && second != 0) {
    u64 handler = 0;
    const size_t size = plugin.target == InstructionSet::riscv32 ? 4 : 8;
    const CounterFile::Lock guard = guest.file.lock();
    if (read_guest_memory(guest_base + second, &handler, size) == size && handler > 1) guest.code.add_vector({handler});
  }
  if (number == kClone && (first & CLONE_VM) != 0 && (first & CLONE_VFORK) == 0 && !guest.file.is_parallel())
    expect_threads();
  if (number == kExecve) read_guest_memory(guest_base + first, status.replaced_by, sizeof status.replaced_by - 1);
  if (number == kExitGroup) {
    status.exit_status = static_cast<u8>(first);
    status.has_exited = true;
  }
}

void on_system_call_end(unsigned /*index*/, i64 number, i64 result) {
  cpu->row().is_still = false;
  if (number == kSigreturn && result != kRestart) cpu->note_signal_return();
  if (number == kExecve) plugin.guest->file.status().replaced_by[0] = '\0';
  if (number == kMmap || number == kMunmap || number == kMremap) {
    const CounterFile::Lock guard = plugin.guest->file.lock();
    plugin.guest->code.locator().forget_mappings();
  }
}

void on_exit() {
  if (cpu != nullptr && !plugin.guest->has_ended()) cpu->row().progress = *progress;
  plugin.guest->file.status().ended = true;
}

void follow_forks() {
  static thread_local u64 progress_at_fork;
  pthread_atfork(
      [] {
        if (cpu != nullptr) progress_at_fork = *progress;
        guarded([] { plugin.guest->file.before_fork(); });
      },
      [] { plugin.guest->file.after_fork(false); },
      [] {
        guarded([] {
          plugin.guest->file.after_fork(true);
          if (cpu != nullptr) cpu->continue_in_child(progress_at_fork);
        });
      });
}

}  // namespace

void start_user_mode() {
  inline_progress = new InlineProgress;
  plugin.guest->file.status().architecture = architecture_of(plugin.target);
  qemu_plugin_register_vcpu_tb_trans_cb(plugin.id, event_callback<on_translation>(), nullptr);
  qemu_plugin_register_vcpu_syscall_cb(plugin.id, event_callback<on_system_call>(), nullptr);
  qemu_plugin_register_vcpu_syscall_ret_cb(plugin.id, event_callback<on_system_call_end>(), nullptr);
  qemu_plugin_register_atexit_cb(plugin.id, event_callback<on_exit>(), nullptr);
  follow_forks();
}

}  // namespace tally::guest
