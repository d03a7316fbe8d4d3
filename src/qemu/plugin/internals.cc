#include "qemu/plugin/internals.h"

#include <dlfcn.h>
#include <link.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <string_view>
#include <utility>

#include "qemu/plugin/qemu.h"

namespace tally::guest {
namespace {

template <typename Type>
Type* exported(const char* name) {
  return reinterpret_cast<Type*>(dlsym(RTLD_DEFAULT, name));
}

// The start of QEMU's CPUARMState.
struct ArmState {
  u32 registers[16];
  u64 wide_registers[32];
  u64 pc;
  u32 pstate;
  bool is_aarch64;
  bool is_thumb;
};

class ArmRegisters : public Registers {
 public:
  ArmRegisters(void* state, unsigned cpu) : state_(*static_cast<const ArmState*>(state)) {
    auto* const cpu_with_index = exported<void*(int)>("qemu_get_cpu");
    if (cpu_with_index != nullptr) cpu_ = cpu_with_index(static_cast<int>(cpu));
    // At reset only Cortex-M has a stack pointer, and only it has the Thumb bit at this place.
    constexpr int kThumbBit = 24;
    const std::optional<u64> status = ArmRegisters::system(SystemRegister::arm_status);
    is_cortex_m_ =
        !state_.is_aarch64 && (status ? bit(*status, kThumbBit) : state_.is_thumb && state_.registers[13] != 0);
  }
  ~ArmRegisters() override { qemu::g_byte_array_free(bytes_, 1); }

  InstructionSet instruction_set() override {
    if (is_cortex_m_) return InstructionSet::cortex_m;
    return state_.is_aarch64 ? InstructionSet::a64 : state_.is_thumb ? InstructionSet::t32 : InstructionSet::a32;
  }

  u64 general(u32 number) override {
    return state_.is_aarch64 ? state_.wide_registers[number % 32] : state_.registers[number % 16];
  }

  std::optional<u64> system(SystemRegister /*name*/) override {
    constexpr int kStatusInGdb = 25;
    if (read_for_gdb_ == nullptr || cpu_ == nullptr) return std::nullopt;
    bytes_->size = 0;
    u32 value = 0;
    if (read_for_gdb_(cpu_, bytes_, kStatusInGdb) != sizeof value) return std::nullopt;
    std::memcpy(&value, bytes_->data, sizeof value);
    return value;
  }

 private:
  const ArmState& state_;
  void* cpu_ = nullptr;
  bool is_cortex_m_;
  qemu::Array* bytes_ = qemu::g_byte_array_new();
  int (*read_for_gdb_)(void*, qemu::Array*, int) = exported<int(void*, qemu::Array*, int)>("arm_cpu_gdb_read_register");
};

template <typename Word>
class RiscvRegisters : public Registers {
 public:
  explicit RiscvRegisters(void* state) : state_(state) {}

  InstructionSet instruction_set() override {
    return sizeof(Word) == 8 ? InstructionSet::riscv64 : InstructionSet::riscv32;
  }

  u64 general(u32 number) override { return static_cast<const Word*>(state_)[number]; }

  std::optional<u64> system(SystemRegister name) override {
    if (access_csr_ == nullptr || mmu_index_ == nullptr) return std::nullopt;
    if (name == SystemRegister::privilege) return mmu_index_(state_, true) % 4;
    constexpr int kNoException = -1;
    Word value = 0;
    return access_csr_(state_, number_of(name), &value, 0, 0) == kNoException ? std::optional<u64>(value)
                                                                              : std::nullopt;
  }

 private:
  static int number_of(SystemRegister name) {
    switch (name) {
      case SystemRegister::mtvec: return 0x305;
      case SystemRegister::mepc: return 0x341;
      case SystemRegister::mcause: return 0x342;
      case SystemRegister::stvec: return 0x105;
      case SystemRegister::sepc: return 0x141;
      case SystemRegister::scause: return 0x142;
      default: return 0x300;  // mstatus
    }
  }

  using AccessCsr = int(void* state, int number, Word* old_value, Word new_value, Word write_mask);

  void* state_;
  AccessCsr* access_csr_ = exported<AccessCsr>("riscv_csrrw_debug");
  int (*mmu_index_)(void*, bool) = exported<int(void*, bool)>("riscv_cpu_mmu_index");
};

// The text is "... version 11.1.3 (...)\nCopyright (c) 2003-...".
int find_release(dl_phdr_info* object, size_t /*size*/, void* result) {
  auto& [major, minor, micro] = *static_cast<std::tuple<int, int, int>*>(result);
  for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
    const std::string_view text(reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr), segment.p_filesz);
    const size_t copyright = text.find("\nCopyright (c) 2003-");
    const size_t version = copyright != std::string_view::npos ? text.rfind(" version ", copyright) : copyright;
    if (version != std::string_view::npos) std::sscanf(&text[version], " version %d.%d.%d", &major, &minor, &micro);
  }
  return 1;  // the first object is the program
}

}  // namespace

std::unique_ptr<Registers> make_internal_registers(void* state, InstructionSet target, unsigned cpu) {
  if (target == InstructionSet::riscv32) return std::make_unique<RiscvRegisters<u32>>(state);
  if (target == InstructionSet::riscv64) return std::make_unique<RiscvRegisters<u64>>(state);
  return std::make_unique<ArmRegisters>(state, cpu);
}

std::optional<bool> do_cpus_run_in_parallel() {
  if (const bool* flag = exported<bool>("mttcg_enabled")) return *flag;
  auto* const is_enabled = exported<bool()>("qemu_tcg_mttcg_enabled");
  return is_enabled != nullptr ? std::optional(is_enabled()) : std::nullopt;
}

// Under -icount the guest's time is its instructions plus what QEMU has skipped while all CPUs slept. QEMU refuses to
// tell it to a CPU that is in the middle of a block, so the question is asked as from no CPU.
std::function<i64(u64)> find_guest_clock() {
  const int* uses_icount = exported<int>("use_icount");
  auto* const time = exported<i64()>("icount_get");
  auto* const instructions = exported<i64()>("icount_get_raw");
  auto* const to_nanoseconds = exported<i64(i64)>("icount_to_ns");
  if (uses_icount == nullptr) return nullptr;
  if (*uses_icount == 0) {
    return [](u64) { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); };
  }
  if (time == nullptr || instructions == nullptr || to_nanoseconds == nullptr ||
      exported<void*>("current_cpu") == nullptr) {
    return nullptr;
  }
  return [=](u64 counted) {
    static thread_local void** const current_cpu = exported<void*>("current_cpu");
    void* const cpu = std::exchange(*current_cpu, nullptr);
    const i64 skipped = time() - to_nanoseconds(instructions());
    *current_cpu = cpu;
    return skipped + to_nanoseconds(static_cast<i64>(counted));
  };
}

std::tuple<int, int, int> qemu_release() {
  std::tuple<int, int, int> release;
  dl_iterate_phdr(find_release, &release);
  return release;
}

}  // namespace tally::guest
