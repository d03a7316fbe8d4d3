// The part of QEMU's plugin interface that tally uses, in versions 1 to 5. Distributions do not ship its header.
#pragma once

#include <cstddef>

#include "base/support/integers.h"

namespace tally::qemu {

constexpr int kNewestTestedVersion = 5;

using PluginId = u64;
struct Translation;
struct InstructionHandle;
struct Scoreboard;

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

constexpr int kNoRegisters = 0;
constexpr int kLoadsAndStores = 3;
constexpr int kAdd = 0;

using RunCallback = void(unsigned cpu, void* data);
using AccessCallback = void(unsigned cpu, u32 description, u64 address, void* data);
using SystemCallCallback = void(PluginId, unsigned cpu, i64 number, u64, u64, u64, u64, u64, u64, u64, u64);

#pragma GCC visibility push(default)
extern "C" {

void qemu_plugin_register_vcpu_tb_trans_cb(PluginId, void (*)(PluginId, Translation*));
void qemu_plugin_register_vcpu_idle_cb(PluginId, void (*)(PluginId, unsigned cpu));
void qemu_plugin_register_vcpu_resume_cb(PluginId, void (*)(PluginId, unsigned cpu));
void qemu_plugin_register_vcpu_syscall_cb(PluginId, SystemCallCallback*);
void qemu_plugin_register_vcpu_syscall_ret_cb(PluginId, void (*)(PluginId, unsigned cpu, i64 number, i64 result));
void qemu_plugin_register_atexit_cb(PluginId, void (*)(PluginId, void*), void* data);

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
}
#pragma GCC visibility pop

}  // namespace tally::qemu
