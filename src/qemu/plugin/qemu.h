// The part of QEMU's plugin interface that tally uses, in versions 1 (QEMU 7.2) to 7 (QEMU 11.1). Distributions do not
// ship its header. What some versions lack is declared weak, and is null there.
#pragma once

#include <cstddef>

#include "base/support/integers.h"

namespace tally::qemu {

constexpr int kNewestTestedVersion = 7;

using PluginId = u64;
struct Translation;
struct InstructionHandle;
struct Scoreboard;
struct RegisterHandle;

struct Info {
  const char* target;
  int oldest_version;
  int version;
  bool is_system;
  int cpus;
  int max_cpus;
};

struct ScoreboardEntry {
  Scoreboard* board;
  size_t offset;
};

// Later versions add fields at the end.
struct RegisterDescription {
  RegisterHandle* handle;
  const char* name;
};

// GLib's GArray and GByteArray.
struct Array {
  u8* data;
  unsigned size;
};

constexpr int kNoRegisters = 0;
constexpr int kReadsRegisters = 1;
constexpr int kLoadsAndStores = 3;
constexpr int kAdd = 0;
constexpr int kInterrupt = 1;
constexpr int kException = 2;

using RunCallback = void(unsigned cpu, void* data);
using AccessCallback = void(unsigned cpu, u32 description, u64 address, void* data);
// The real type depends on the version; event_callback() in plugin.h makes one.
using EventCallback = void();

#pragma GCC visibility push(default)
extern "C" {

// Before version 7 these ignore `data`.
void qemu_plugin_register_vcpu_tb_trans_cb(PluginId, EventCallback*, void* data);
void qemu_plugin_register_vcpu_idle_cb(PluginId, EventCallback*, void* data);
void qemu_plugin_register_vcpu_resume_cb(PluginId, EventCallback*, void* data);
void qemu_plugin_register_vcpu_syscall_cb(PluginId, EventCallback*, void* data);
void qemu_plugin_register_vcpu_syscall_ret_cb(PluginId, EventCallback*, void* data);
void qemu_plugin_register_atexit_cb(PluginId, EventCallback*, void* data);

size_t qemu_plugin_tb_n_insns(const Translation*);
InstructionHandle* qemu_plugin_tb_get_insn(const Translation*, size_t index);
u64 qemu_plugin_insn_vaddr(const InstructionHandle*);
void* qemu_plugin_insn_haddr(const InstructionHandle*);
size_t qemu_plugin_insn_size(const InstructionHandle*);
// From version 3 it copies the bytes; before, it ignores the buffer and returns a pointer to them.
const void* qemu_plugin_insn_data(const InstructionHandle*, void* buffer, size_t size);

void qemu_plugin_register_vcpu_tb_exec_cb(Translation*, RunCallback*, int registers, void* data);
void qemu_plugin_register_vcpu_insn_exec_cb(InstructionHandle*, RunCallback*, int registers, void* data);
void qemu_plugin_register_vcpu_mem_cb(InstructionHandle*, AccessCallback*, int registers, int accesses, void* data);

// Version 1 only.
[[gnu::weak]] void qemu_plugin_register_vcpu_insn_exec_inline(InstructionHandle*, int operation, void* counter,
                                                              u64 amount);
[[gnu::weak]] void qemu_plugin_register_vcpu_mem_inline(InstructionHandle*, int accesses, int operation, void* counter,
                                                        u64);

// From version 2.
[[gnu::weak]] Scoreboard* qemu_plugin_scoreboard_new(size_t entry_size);
[[gnu::weak]] void* qemu_plugin_scoreboard_find(Scoreboard*, unsigned cpu);
[[gnu::weak]] void qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(InstructionHandle*, int operation,
                                                                       ScoreboardEntry, u64);
[[gnu::weak]] void qemu_plugin_register_vcpu_mem_inline_per_vcpu(InstructionHandle*, int accesses, int operation,
                                                                 ScoreboardEntry, u64);
[[gnu::weak]] Array* qemu_plugin_get_registers();
// Appends the value. Its result is an int before version 6 and a bool after, and so is not used.
[[gnu::weak]] void qemu_plugin_read_register(RegisterHandle*, Array* bytes);

// From QEMU 10.2.
[[gnu::weak]] void qemu_plugin_register_vcpu_discon_cb(PluginId, int kinds, EventCallback*, void* data);
// From QEMU 11.0.
[[gnu::weak]] void qemu_plugin_set_pc(u64);

// QEMU has loaded GLib.
[[gnu::weak]] Array* g_byte_array_new();
[[gnu::weak]] Array* g_byte_array_free(Array*, int free_data);
[[gnu::weak]] unsigned g_array_get_element_size(Array*);
[[gnu::weak]] char* g_array_free(Array*, int free_data);
}
#pragma GCC visibility pop

}  // namespace tally::qemu
