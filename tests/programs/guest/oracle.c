// An independent counter: a QEMU plugin with one callback on every instruction, which decodes nothing.
// It writes "ADDRESS COUNT" lines to oracle.txt. Unlike tally, it also counts instructions that fault.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(void *instruction);
void qemu_plugin_register_vcpu_insn_exec_cb(void *instruction, void (*)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *), void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void *), void *data);
__attribute__((weak)) void *qemu_plugin_scoreboard_new(size_t);
__attribute__((weak)) void qemu_plugin_set_pc(uint64_t);

int qemu_plugin_version = 1;
__attribute__((constructor)) static void choose_version(void) {
  qemu_plugin_version = qemu_plugin_set_pc ? 7 : qemu_plugin_scoreboard_new ? 2 : 1;
}

struct counter {
  uint64_t address, count;
  struct counter *next;
};
static struct counter *counters;

static void on_instruction(unsigned cpu, void *counter) {
  __atomic_fetch_add(&((struct counter *)counter)->count, 1, __ATOMIC_RELAXED);
}

static void on_translation(uint64_t id, void *block) {
  if (qemu_plugin_version >= 7) block = (void *)id;  // which is no longer passed
  for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
    void *instruction = qemu_plugin_tb_get_insn(block, i);
    struct counter *counter = calloc(1, sizeof *counter);
    counter->address = qemu_plugin_insn_vaddr(instruction);
    counter->next = __atomic_exchange_n(&counters, counter, __ATOMIC_SEQ_CST);
    qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_instruction, 0, counter);
  }
}

static void on_end(uint64_t id, void *data) {
  FILE *out = fopen("oracle.txt", "w");
  for (struct counter *c = counters; c; c = c->next) fprintf(out, "%lx %lu\n", c->address, c->count);
  fclose(out);
}

int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, NULL);
  qemu_plugin_register_atexit_cb(id, on_end, NULL);
  return 0;
}
