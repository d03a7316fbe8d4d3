// The plugin that tally loads into QEMU. system_mode.cc serves firmware, and user_mode.cc serves Linux programs.
#pragma once

#include <cstddef>
#include <exception>
#include <new>

#include "qemu/follow/cpu.h"
#include "qemu/plugin/qemu.h"

namespace tally::guest {

// QEMU passes no data to most callbacks, so this is global. It is never freed: callbacks outlast static destructors.
struct Plugin {
  Guest* guest;
  qemu::PluginId id;
  int version;            // of QEMU's plugin interface
  InstructionSet target;  // a32 stands for any Arm CPU of qemu-system-arm, and a64 for any of qemu-system-aarch64
};

inline Plugin plugin;

// Most guests have one CPU or thread. It has a fixed address, which spares each callback a chain of loads. It is never
// destroyed.
struct FirstCpu {
  alignas(Cpu) std::byte storage[sizeof(Cpu)];
  u64* progress;  // null unless the CPU exists and is the only one

  Cpu& get() { return *std::launder(reinterpret_cast<Cpu*>(storage)); }
};

inline FirstCpu first_cpu;

void start_system_mode(unsigned cpus);
void start_user_mode();

// No exception may pass through QEMU.
template <typename Body>
void guarded(Body body) {
  try {
    body();
  } catch (const std::exception& error) {
    plugin.guest->file.give_up(error.what());
  }
}

// Before version 7, QEMU passes the plugin's id first. From then on it passes a pointer last, which can be ignored.
template <auto kHandler, typename... Arguments>
qemu::EventCallback* event_callback_taking(void (* /*handler*/)(Arguments...)) {
  void (*const with_id)(qemu::PluginId, Arguments...) = [](qemu::PluginId, Arguments... arguments) {
    guarded([&] { kHandler(arguments...); });
  };
  void (*const without_id)(Arguments...) = [](Arguments... arguments) { guarded([&] { kHandler(arguments...); }); };
  return plugin.version < 7 ? reinterpret_cast<qemu::EventCallback*>(with_id)
                            : reinterpret_cast<qemu::EventCallback*>(without_id);
}

template <auto kHandler>
qemu::EventCallback* event_callback() {
  return event_callback_taking<kHandler>(kHandler);
}

// Each of these steps is a function of its own, so that the ones before it need to save no registers.
[[gnu::noinline]] inline void enter_block_slowly(Cpu& cpu, u64& progress, Block& block) {
  guarded([&] {
    if (!cpu.repeat_slowly(progress, block)) cpu.enter(progress, block);
  });
}

template <Transfer::Kind kKind>
[[gnu::noinline, gnu::flatten]] void repeat_transfer(Cpu& cpu, u64& progress, Block& block, const Transfer& transfer) {
  if (!cpu.repeat<kKind, true>(progress, block, transfer)) enter_block_slowly(cpu, progress, block);
}

// The way that a block is mostly entered. Each has a callback of its own, which tries that way first.
enum class Entrance : u8 { jump, call, ret };

template <Entrance kLikely>
[[gnu::always_inline]] inline void enter_block(Cpu& cpu, u64& progress, Block& block) {
  using enum Transfer::Kind;
  if (kLikely == Entrance::jump && cpu.take_shortcut(progress, block)) return;
  const Transfer* transfer = block.entrances.find(progress);
  if (transfer == nullptr) {
    if (kLikely == Entrance::jump || !cpu.take_shortcut(progress, block)) enter_block_slowly(cpu, progress, block);
    return;
  }
  if constexpr (kLikely != Entrance::jump) {
    constexpr Transfer::Kind kKind = kLikely == Entrance::call ? call : ret;
    if (transfer->kind == kKind) [[likely]] {
      if (cpu.repeat<kKind, false>(progress, block, *transfer)) [[likely]]
        return;
      return repeat_transfer<kKind>(cpu, progress, block, *transfer);
    }
  }
  if (transfer->kind == stay) return repeat_transfer<stay>(cpu, progress, block, *transfer);
  if (transfer->kind == tail_call) return repeat_transfer<tail_call>(cpu, progress, block, *transfer);
  if (transfer->kind == call) return repeat_transfer<call>(cpu, progress, block, *transfer);
  repeat_transfer<ret>(cpu, progress, block, *transfer);
}

// `Callbacks::on_block<ENTRANCE>` for the block's likely entrance.
template <typename Callbacks>
qemu::RunCallback* block_callback(const Block& block) {
  if (block.location->is_entry || block.location->is_in_stub) return Callbacks::template on_block<Entrance::call>;
  if (block.follows_call) return Callbacks::template on_block<Entrance::ret>;
  return Callbacks::template on_block<Entrance::jump>;
}

}  // namespace tally::guest
