// The plugin that tally loads into QEMU: what QEMU calls, and what it is asked to run beside the guest's code.
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>

#include "qemu/plugin/cpu.h"
#include "qemu/plugin/qemu.h"

namespace tally::guest {
namespace {

using namespace qemu;

// QEMU passes no data to most callbacks. These are never freed, since callbacks outlast static destructors.
Book* book;
Code* code;
int api_version;
Scoreboard* scoreboard;  // holds the progress of firmware, from version 2
Cpu* firmware_cpu;
CpuRow* firmware_row;
u64* firmware_progress;
[[gnu::tls_model("initial-exec")]] thread_local Cpu* thread_cpu;
u64 guest_base;  // where QEMU keeps a program's address 0

// No exception may pass through QEMU.
template <typename Body>
void guarded(Body body) {
  try {
    body();
  } catch (const std::exception& error) {
    book->give_up(error.what());
  }
}

[[gnu::noinline]] void settle(BlockRow& row) {
  guarded([&] { thread_cpu->settle(*static_cast<Block*>(row.details)); });
}

[[gnu::noinline, gnu::flatten]] void begin_block(BlockRow& row) {
  if (!thread_cpu->repeat_habit(row)) settle(row);
}

void on_firmware_block(unsigned /*cpu*/, void* data) {
  BlockRow& row = *static_cast<BlockRow*>(data);
  if (!take_shortcut<false>(*firmware_row, *firmware_progress, row)) begin_block(row);
}

void begin_thread() {
  static thread_local std::unique_ptr<Cpu> owner;
  owner = std::make_unique<Cpu>(*book, *code, nullptr);
  thread_cpu = owner.get();
}

void on_program_block(unsigned /*cpu*/, void* data) {
  BlockRow& row = *static_cast<BlockRow*>(data);
  if (thread_cpu == nullptr) guarded(begin_thread);
  CpuRow& cpu = thread_cpu->row();
  const bool is_done =
      book->has_threads() ? take_shortcut<true>(cpu, cpu.progress, row) : take_shortcut<false>(cpu, cpu.progress, row);
  if (!is_done) begin_block(row);
}

void on_register_set(unsigned /*cpu*/, u32 /*description*/, u64 address, void* instruction) {
  guarded([&] { thread_cpu->note_access(*static_cast<const Instruction*>(instruction), address); });
}

// Additions that QEMU does inline are much cheaper than callbacks, but in version 1 all threads would share them.
void add_progress_before(InstructionHandle* handle) {
  if (book->status().is_user_mode) {
    qemu_plugin_register_vcpu_insn_exec_cb(
        handle, [](unsigned, void*) { thread_cpu->add_progress(1); }, kNoRegisters, nullptr);
  } else if (scoreboard != nullptr) {
    qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(handle, kAdd, {scoreboard, 0}, 1);
  } else {
    qemu_plugin_register_vcpu_insn_exec_inline(handle, kAdd, firmware_progress, 1);
  }
}

void add_progress_after_accesses(InstructionHandle* handle) {
  if (book->status().is_user_mode) {
    const auto add = [](unsigned, u32, u64, void*) { thread_cpu->add_progress(kAccess); };
    qemu_plugin_register_vcpu_mem_cb(handle, add, kNoRegisters, kLoadsAndStores, nullptr);
  } else if (scoreboard != nullptr) {
    qemu_plugin_register_vcpu_mem_inline_per_vcpu(handle, kLoadsAndStores, kAdd, {scoreboard, 0}, kAccess);
  } else {
    qemu_plugin_register_vcpu_mem_inline(handle, kLoadsAndStores, kAdd, firmware_progress, kAccess);
  }
}

// QEMU 7.2 gives too great a size for a short Thumb instruction before one that lies across a page edge, so lengths
// come from the decoder. Where the next instruction is not where that says, the CPU runs another instruction set.
std::vector<Instruction> read_instructions(const Translation* translation) {
  std::vector<Instruction> instructions(qemu_plugin_tb_n_insns(translation));
  for (size_t i = 0; i < instructions.size(); i++) {
    const InstructionHandle* handle = qemu_plugin_tb_get_insn(translation, i);
    const size_t size = std::min(qemu_plugin_insn_size(handle), sizeof(u32));
    u32 bits = 0;
    const void* bytes = qemu_plugin_insn_data(handle, &bits, size);
    if (api_version < 3) std::memcpy(&bits, bytes, size);
    const u8 length = code->decoder().length_of(bits);
    instructions[i] = undecoded(qemu_plugin_insn_vaddr(handle), bits, length);
    if (i > 0 && instructions[i].address != instructions[i - 1].end()) {
      fail("the guest's CPU runs A32 or A64 code; of Arm systems tally supports only Cortex-M (try -M mps2-an385)");
    }
  }
  return instructions;
}

void instrument(Translation* translation) {
  const std::vector<Instruction> instructions = read_instructions(translation);
  if (instructions.empty()) return;
  const bool is_user_mode = book->status().is_user_mode;
  u64 host_address = 0;
  if (is_user_mode) {
    host_address = reinterpret_cast<u64>(qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(translation, 0)));
    if (host_address != 0) guest_base = host_address - instructions[0].address;
    host_address = guest_base + instructions[0].address;
  } else if (firmware_cpu == nullptr) {
    void* progress = scoreboard != nullptr ? qemu_plugin_scoreboard_find(scoreboard, 0) : nullptr;
    thread_cpu = firmware_cpu = new Cpu(*book, *code, static_cast<u64*>(progress));
    firmware_row = &firmware_cpu->row();
    firmware_progress = progress != nullptr ? static_cast<u64*>(progress) : &firmware_row->progress;
  }
  Block& block = code->translate(instructions, host_address);
  qemu_plugin_register_vcpu_tb_exec_cb(translation, is_user_mode ? on_program_block : on_firmware_block, kNoRegisters,
                                       block.row);
  for (u32 i = 0; i < block.size; i++) {
    InstructionHandle* handle = qemu_plugin_tb_get_insn(translation, i);
    Instruction& instruction = block.instructions[i];
    if (i > 0 && block.instructions[i - 1].step.may_stop) add_progress_before(handle);
    if (i + 1 == block.size && instruction.step.accesses > 0) add_progress_after_accesses(handle);
    if (instruction.register_set == Access::none) continue;
    qemu_plugin_register_vcpu_mem_cb(handle, on_register_set, kNoRegisters, kLoadsAndStores, &instruction);
  }
}

// AArch64 and RISC-V share these numbers.
enum SystemCall : i64 {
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

// Reads what the guest has passed to a system call, which may be a bad address.
size_t read_guest(u64 address, void* buffer, size_t size) {
  const Descriptor memory(open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
  return std::max<ssize_t>(pread(memory.get(), buffer, size, static_cast<off_t>(guest_base + address)), 0);
}

VectorKind kind_of_signal(u64 number) {
  if (number == SIGSEGV || number == SIGBUS) return kBadAccessSignal;
  return number == SIGILL ? kIllegalSignal : kInterrupts;
}

void on_system_call(PluginId /*id*/, unsigned /*cpu*/, i64 number, u64 first, u64 second, u64, u64, u64, u64, u64,
                    u64) {
  thread_cpu->set_resting(true);
  u64 handler = 0;
  const size_t pointer_size = book->status().architecture == Architecture::riscv32 ? 4 : 8;
  if (number == kSigaction && second != 0 && read_guest(second, &handler, pointer_size) == pointer_size &&
      handler > 1) {
    guarded([&] { code->add_vector({handler, kind_of_signal(first)}); });
  }
  if (number == kClone && (first & CLONE_VM) != 0 && !book->has_threads()) book->expect_threads();
  if (number == kExecve) read_guest(first, book->status().replaced_by, sizeof book->status().replaced_by - 1);
}

void on_system_call_end(PluginId /*id*/, unsigned /*cpu*/, i64 number, i64 result) {
  thread_cpu->set_resting(false);
  if (number == kSigreturn && result != kRestart) thread_cpu->note_signal_return();
  if (number == kExecve) book->status().replaced_by[0] = '\0';
  if (number == kMmap || number == kMunmap || number == kMremap) {
    const auto guard = book->lock();
    code->locator().forget_mappings();
  }
}

void rest(bool resting) {
  if (firmware_cpu != nullptr) firmware_cpu->set_resting(resting);
}

void on_qemu_exit(PluginId /*id*/, void* /*data*/) {
  // QEMU ends on the CPU's own thread when the guest stores to a device that powers off. That store counts.
  if (firmware_cpu != nullptr && thread_cpu != nullptr) firmware_cpu->add_progress(kAccess);
  rest(true);
  book->status().ended = true;
}

void follow_forks() {
  static thread_local u64 progress_at_fork;
  pthread_atfork(
      [] {
        if (thread_cpu != nullptr) progress_at_fork = thread_cpu->row().progress;
        guarded([] { book->before_fork(); });
      },
      [] { book->after_fork(false); },
      [] {
        guarded([] {
          book->after_fork(true);
          if (thread_cpu != nullptr) thread_cpu->continue_in_child(progress_at_fork);
        });
      });
}

Architecture architecture_of(const Info& info) {
  const std::string_view target = info.target;
  if (target == "riscv32") return Architecture::riscv32;
  if (target == "riscv64") return Architecture::riscv64;
  if (info.is_system && (target == "arm" || target == "aarch64")) return Architecture::thumb;
  if (target == "aarch64") return Architecture::aarch64;
  fail("{} {} are not supported; tally takes Cortex-M and RISC-V firmware, and AArch64 and RISC-V Linux programs",
       target, info.is_system ? "systems" : "programs");
}

std::unique_ptr<Decoder> decoder_for(Architecture architecture) {
  if (architecture == Architecture::thumb) return make_thumb_decoder();
  if (architecture == Architecture::aarch64) return make_aarch64_decoder();
  return make_riscv_decoder(architecture == Architecture::riscv64);
}

void install(PluginId id, const Info& info) {
  if (info.version > kNewestTestedVersion) {
    fail("this QEMU has plugin interface {}, and tally is tested with 1 to {}; use QEMU 7.2 to 10.2", info.version,
         kNewestTestedVersion);
  }
  api_version = info.version;
  book->status().is_user_mode = !info.is_system;
  book->status().architecture = architecture_of(info);
  if (info.is_system && info.cpus != 1) fail("the guest has {} CPUs, and tally follows one; use -smp 1", info.cpus);
  code = new Code(*book, decoder_for(book->status().architecture));

  qemu_plugin_register_vcpu_tb_trans_cb(id, [](PluginId, Translation* block) { guarded([&] { instrument(block); }); });
  qemu_plugin_register_atexit_cb(id, on_qemu_exit, nullptr);
  if (info.is_system) {
    if (api_version >= 2) scoreboard = qemu_plugin_scoreboard_new(sizeof(u64));
    qemu_plugin_register_vcpu_idle_cb(id, [](PluginId, unsigned) { rest(true); });
    qemu_plugin_register_vcpu_resume_cb(id, [](PluginId, unsigned) { rest(false); });
  } else {
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, on_system_call_end);
    follow_forks();
  }
}

}  // namespace
}  // namespace tally::guest

extern "C" {

// No QEMU accepts both 1 and 2. It reads this after the library's constructors have run.
[[gnu::visibility("default")]] int qemu_plugin_version = tally::qemu::qemu_plugin_scoreboard_new != nullptr ? 2 : 1;

// The one argument is folder=PATH.
[[gnu::visibility("default")]] int qemu_plugin_install(tally::qemu::PluginId id, const tally::qemu::Info* info,
                                                       int argc, char** argv) {
  using namespace tally::guest;
  try {
    const std::string_view argument = argc == 1 ? argv[0] : "";
    if (!argument.starts_with("folder=")) tally::fail("this plugin is loaded by `tally record --guest`");
    book = new Book(std::string(argument.substr(argument.find('=') + 1)));
  } catch (const std::exception& error) {
    tally::tell_user(error.what());
    return 1;
  }
  guarded([&] { install(id, *info); });
  return 0;
}
}
