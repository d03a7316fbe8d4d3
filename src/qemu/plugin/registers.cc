#include "qemu/plugin/registers.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "qemu/plugin/internals.h"
#include "qemu/plugin/plugin.h"

namespace tally::guest {
namespace {

using namespace qemu;

// In the order of SystemRegister.
constexpr std::array<std::string_view, 9> kSystemNames = {"cpsr",   "priv",  "mstatus", "mtvec", "mepc",
                                                          "mcause", "stvec", "sepc",    "scause"};

// QEMU lists the registers as GDB does, with the general ones first and in order.
class PluginRegisters : public Registers {
 public:
  PluginRegisters() : set_(plugin.target) {
    Array* list = qemu_plugin_get_registers();
    for (size_t i = 0; i < list->size; i++) {
      const auto& description =
          *reinterpret_cast<RegisterDescription*>(list->data + i * g_array_get_element_size(list));
      std::string_view name = description.name;
      if (i < general_.size()) general_[i] = description.handle;
      if (i == 0 && name == "r0") set_ = InstructionSet::a32;
      if (name == "xpsr") {
        set_ = InstructionSet::cortex_m;
        name = "cpsr";
      }
      const auto* known = std::ranges::find(kSystemNames, name);
      if (known != kSystemNames.end()) system_[known - kSystemNames.begin()] = description.handle;
    }
    g_array_free(list, 1);
  }
  ~PluginRegisters() override { g_byte_array_free(bytes_, 1); }

  InstructionSet instruction_set() override {
    constexpr int kThumbBit = 5;
    const bool is_thumb = set_ == InstructionSet::a32 && bit(system(SystemRegister::arm_status).value_or(0), kThumbBit);
    return is_thumb ? InstructionSet::t32 : set_;
  }

  u64 general(u32 number) override { return read(general_[number]); }

  std::optional<u64> system(SystemRegister name) override {
    RegisterHandle* handle = system_[static_cast<size_t>(name)];
    return handle != nullptr ? std::optional(read(handle)) : std::nullopt;
  }

 private:
  u64 read(RegisterHandle* handle) {
    bytes_->size = 0;
    qemu_plugin_read_register(handle, bytes_);
    u64 value = 0;
    std::memcpy(&value, bytes_->data, std::min<size_t>(bytes_->size, sizeof value));
    return value;
  }

  InstructionSet set_;
  std::array<RegisterHandle*, 32> general_{};
  std::array<RegisterHandle*, kSystemNames.size()> system_{};
  Array* bytes_ = g_byte_array_new();
};

}  // namespace

std::unique_ptr<Registers> make_registers(void* state, unsigned cpu) {
  if (plugin.version == 1) return make_internal_registers(state, plugin.target, cpu);
  return std::make_unique<PluginRegisters>();
}

}  // namespace tally::guest
