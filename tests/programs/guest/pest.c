// A QEMU plugin that sends the running thread a signal in one of every few blocks, chosen by a seeded generator.
// QEMU delivers it as that block ends, so a short run has signals, and pairs of them, between all of its blocks.
// Both signals are ignored until the guest handles them.
#include <signal.h>
#include <stdint.h>
#include <stddef.h>

void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
__attribute__((weak)) void *qemu_plugin_scoreboard_new(size_t);

int qemu_plugin_version = 1;
__attribute__((constructor)) static void choose_version(void) { qemu_plugin_version += !!qemu_plugin_scoreboard_new; }

static void on_block(unsigned cpu, void *data) {
  static __thread uint64_t state;
  static uint64_t threads;
  if (state == 0) state = SEED + __atomic_fetch_add(&threads, 1, __ATOMIC_RELAXED);
  state = state * 6364136223846793005 + 1442695040888963407;
  if (state >> 60 == 0) raise(SIGURG);
  if (state >> 60 == 1) raise(SIGWINCH);
}

static void on_translation(uint64_t id, void *block) { qemu_plugin_register_vcpu_tb_exec_cb(block, on_block, 0, NULL); }

int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  return 0;
}
