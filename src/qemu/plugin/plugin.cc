#include "qemu/plugin/plugin.h"

#include <string_view>
#include <tuple>

#include "qemu/plugin/internals.h"

namespace tally::guest {
namespace {

using namespace qemu;

// The plugin must name a version that QEMU accepts before QEMU says which those are. QEMU 9.0 dropped version 1, and
// QEMU 11.1 all before 7.
int choose_version() {
  if (qemu_plugin_scoreboard_new == nullptr) return 1;
  return qemu_plugin_set_pc != nullptr && qemu_release() >= std::tuple(11, 0, 50) ? 7 : 2;
}

InstructionSet target_of(const Info& info) {
  const std::string_view target = info.target;
  if (target == "riscv32") return InstructionSet::riscv32;
  if (target == "riscv64") return InstructionSet::riscv64;
  if (target == "aarch64") return InstructionSet::a64;
  if (target == "arm" && info.is_system) return InstructionSet::a32;
  fail("{} {} are not supported; tally takes Arm and RISC-V firmware, and AArch64 and RISC-V Linux programs", target,
       info.is_system ? "systems" : "programs");
}

void install(const Info& info) {
  if (info.version > kNewestTestedVersion) {
    fail("this QEMU has plugin interface {}, and tally is tested with 1 to {}; use QEMU 7.2 to 11.1", info.version,
         kNewestTestedVersion);
  }
  plugin.version = info.version;
  plugin.target = target_of(info);
  plugin.guest->file.status().is_user_mode = !info.is_system;
  info.is_system ? start_system_mode(std::max(info.cpus, info.max_cpus)) : start_user_mode();
}

}  // namespace
}  // namespace tally::guest

extern "C" {

// QEMU reads this after the library's constructors have run.
[[gnu::visibility("default")]] int qemu_plugin_version = tally::guest::choose_version();

// The one argument is folder=PATH.
[[gnu::visibility("default")]] int qemu_plugin_install(tally::qemu::PluginId id, const tally::qemu::Info* info,
                                                       int argc, char** argv) {
  using namespace tally::guest;
  try {
    const std::string_view argument = argc == 1 ? argv[0] : "";
    if (!argument.starts_with("folder=")) tally::fail("this plugin is loaded by `tally record --guest`");
    plugin.guest = new Guest(std::string(argument.substr(argument.find('=') + 1)));
  } catch (const std::exception& error) {
    tally::tell_user(error.what());
    return 1;
  }
  plugin.id = id;
  guarded([&] { install(*info); });
  return 0;
}
}
