#include "native/runtime/sandbox.h"

#include <linux/audit.h>
#include <linux/errno.h>
#include <linux/filter.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>

#include "native/runtime/accounts.h"
#include "native/runtime/actions.h"
#include "native/runtime/call_tree.h"
#include "native/runtime/connection.h"
#include "native/runtime/counter_file.h"
#include "native/runtime/frames.h"
#include "native/runtime/stepping.h"
#include "native/runtime/threads.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

u32 calculate(u32 operation, u32 a, u32 b) {
  switch (operation) {
    case BPF_ADD: return a + b;
    case BPF_SUB: return a - b;
    case BPF_MUL: return a * b;
    case BPF_DIV: return b != 0 ? a / b : 0;
    case BPF_MOD: return b != 0 ? a % b : 0;
    case BPF_OR: return a | b;
    case BPF_AND: return a & b;
    case BPF_XOR: return a ^ b;
    case BPF_LSH: return a << b % 32;
    case BPF_RSH: return a >> b % 32;
    default: return -a;
  }
}

bool compare(u32 operation, u32 a, u32 b) {
  return operation == BPF_JEQ ? a == b : operation == BPF_JGT ? a > b : operation == BPF_JGE ? a >= b : (a & b) != 0;
}

// Classic BPF, as Documentation/networking/filter.rst in Linux describes it. A filter is also run before the kernel
// has accepted it, so it is not trusted.
u32 run(const Filter& filter, const seccomp_data& data) {
  const auto* code = reinterpret_cast<const sock_filter*>(&filter + 1);
  u32 a = 0;
  u32 x = 0;
  u32 memory[BPF_MEMWORDS] = {};
  for (u64 next = 0; next < filter.size / sizeof *code;) {
    const sock_filter& step = code[next++];
    const u32 operand = BPF_SRC(step.code) == BPF_X ? x : step.k;
    const u32 mode = BPF_MODE(step.code);
    const u32 loaded = mode == BPF_ABS   ? at<u32>(word(&data))[step.k % sizeof data / sizeof(u32)]
                       : mode == BPF_MEM ? memory[step.k % BPF_MEMWORDS]
                       : mode == BPF_LEN ? sizeof data
                                         : step.k;
    switch (BPF_CLASS(step.code)) {
      case BPF_LD: a = loaded; break;
      case BPF_LDX: x = loaded; break;
      case BPF_ST: memory[step.k % BPF_MEMWORDS] = a; break;
      case BPF_STX: memory[step.k % BPF_MEMWORDS] = x; break;
      case BPF_ALU: a = calculate(BPF_OP(step.code), a, operand); break;
      case BPF_JMP:
        next += BPF_OP(step.code) == BPF_JA ? step.k : compare(BPF_OP(step.code), a, operand) ? step.jt : step.jf;
        break;
      case BPF_RET: return BPF_RVAL(step.code) == BPF_A ? a : step.k;
      default: BPF_MISCOP(step.code) == BPF_TAX ? x = a : a = x;
    }
  }
  return SECCOMP_RET_KILL_PROCESS;
}

// The strictest action of all filters; the lowest as a signed number.
i32 verdict(const Filter* filters, const Call& call, u64 place) {
  seccomp_data data{static_cast<int>(call.number), AUDIT_ARCH_X86_64, place, {}};
  memcpy(data.args, call.arguments, sizeof data.args);
  i32 strictest = SECCOMP_RET_ALLOW;
  for (; filters != nullptr; filters = filters->previous) {
    strictest = least(strictest, static_cast<i32>(run(*filters, data) & SECCOMP_RET_ACTION_FULL));
  }
  return strictest;
}

const Filter* make_filter(const Filter* previous, const void* code, u64 size) {
  auto* filter = static_cast<Filter*>(allocate_private(sizeof(Filter) + size));
  if (filter == nullptr) return nullptr;
  *filter = {previous, size};
  memcpy(filter + 1, code, size);
  return filter;
}

// Null if the call installs none, as when a library only asks whether the kernel could.
const Filter* requested_filter(const Thread& thread, const Registers& r) {
  static constexpr sock_filter kStrict[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_read, 4, 0),
                                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_write, 3, 0),
                                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_exit, 2, 0),
                                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_rt_sigreturn, 1, 0),
                                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const bool is_prctl = static_cast<u32>(r.rax) == __NR_prctl;
  const auto operation = static_cast<u32>(r.rdi);
  if (is_prctl && operation != PR_SET_SECCOMP) return nullptr;
  if (is_prctl ? r.rsi == SECCOMP_MODE_STRICT : operation == SECCOMP_SET_MODE_STRICT && r.rsi == 0) {
    return make_filter(thread.filters, kStrict, sizeof kStrict);
  }
  const bool is_filter = is_prctl ? r.rsi == SECCOMP_MODE_FILTER : operation == SECCOMP_SET_MODE_FILTER;
  if (!is_filter || !is_readable(r.rdx, sizeof(sock_fprog))) return nullptr;
  const sock_fprog& program = *at<sock_fprog>(r.rdx);
  const u64 size = program.len * sizeof(sock_filter);
  return is_readable(word(program.filter), size) ? make_filter(thread.filters, program.filter, size) : nullptr;
}

bool allows_cloning(const Filter* filters) {
  constexpr u64 kAsFork = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | 17;
  constexpr u64 kAsThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |
                            CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  return allows(filters, {__NR_clone, {kAsFork}}) || allows(filters, {__NR_clone, {kAsThread}}) ||
         allows(filters, {__NR_clone3}) || allows(filters, {__NR_fork}) || allows(filters, {__NR_vfork});
}

// Gets now what the runtime will not be able to ask for.
void prepare(Thread& thread, const Filter* filters, bool is_for_all) {
  constexpr u32 kSpareHeap = 8 << 20;
  constexpr u32 kSpareNodes = 1 << 20;
  constexpr u32 kSpareThreads = 64;
  const bool can_map = allows_mapping(filters);
  if (!can_map || !allows_connecting(filters)) keep_counter_file(thread);
  const Lock lock;
  note_thread_name(thread);
  unwrap_faults_if_forbidden(thread, filters);
  if (can_map || allows_mapping(filters)) return;
  for (Thread* other = process().threads; other != nullptr; other = other->next) {
    if (other != &thread && (!is_for_all || other->window == nullptr)) continue;
    reserve_heap(*other->window, kSpareHeap);
    if (process().has_stacks) reserve_nodes(*other->window, kSpareNodes);
    if (process().has_stacks || process().settings.is_timing() || process().settings.simulates()) {
      reserve_accounts(*other->window, kSpareNodes / 8);
    }
  }
  if (allows_cloning(filters)) make_spare_threads(kSpareThreads);
  reserve_private(kSpareHeap);
  reserve_list(process().notes, process().record->notes);
}

void install(Thread& thread, const Filter* filters) {
  publish(thread.filters, filters);
  if (allows_blocking_signals(filters)) return;
  thread.careful_mode = abi::kKeepsStack;
  if (thread.window != nullptr && thread.header().entry_mode != 0) thread.header().entry_mode = abi::kKeepsStack;
}

}  // namespace

bool allows(const Filter* filters, const Call& call) {
  return filters == nullptr || verdict(filters, call, word(&tally_header)) == SECCOMP_RET_ALLOW;
}

bool allows_mapping(const Filter* filters) {
  const u64 protection = PROT_READ | PROT_WRITE;
  return allows(filters, {__NR_munmap}) &&
         ((allows(filters, {__NR_mremap, {0, 0, kPage, MREMAP_MAYMOVE}}) &&
           allows(filters, {__NR_mremap, {0, kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED}})) ||
          (process().group.kept_file >= 0 &&
           allows(filters, {__NR_mmap, {0, kPage, protection, MAP_SHARED | MAP_FIXED}})));
}

bool allows_blocking_signals(const Filter* filters) {
  constexpr u64 kSetMask = 2;
  return allows(filters, {__NR_rt_sigprocmask, {kSetMask, 1, 1, sizeof(u64)}});
}

bool reaches_kernel(const Thread& thread, const Registers& r) {
  if (thread.filters == nullptr) return true;
  const Call call{static_cast<u32>(r.rax), {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}};
  return verdict(thread.filters, call, r.resume) >= static_cast<i32>(SECCOMP_RET_USER_NOTIF);
}

i64 allowed_syscall(i64 number, u64 a, u64 b, u64 c, u64 d, u64 e, u64 f) {
  Process& self = process();
  const abi::Window* header = self.has_filters ? window_at_gs() : nullptr;
  const Filter* filters = header != nullptr ? at<Thread>(header->thread)->filters : nullptr;
  if (filters != nullptr && !allows(filters, {static_cast<u64>(number), {a, b, c, d, e, f}})) return -EPERM;
  if (self.settings.yield_seed != 0 && filters == nullptr) {
    const u64 chance = mix(self.yield_state += kMixIncrement + self.pid);
    const u64 time[] = {0, chance >> 46};
    if (chance % 4 == 0) raw_syscall(chance % 16 == 0 ? __NR_nanosleep : __NR_sched_yield, word(time), 0, 0, 0, 0, 0);
  }
  return raw_syscall(number, a, b, c, d, e, f);
}

void before_confinement(Thread& thread, Registers& registers) {
  const Filter* filters = nullptr;
  {
    const Lock lock;
    filters = requested_filter(thread, registers);
  }
  if (filters == nullptr) return;
  const bool is_for_all =
      static_cast<u32>(registers.rax) == __NR_seccomp && (registers.rsi & SECCOMP_FILTER_FLAG_TSYNC) != 0;
  prepare(thread, filters, is_for_all);
  // Signals must not be blocked now, since the filter may forbid unblocking them.
  unblock_signals(registers);
  const Lock lock;
  process().has_filters = true;
  // Other threads must hold back before the filter reaches them.
  for (Thread* other = process().threads; other != nullptr && is_for_all; other = other->next) install(*other, filters);
  finish_syscall(registers, run_as_given(registers));
  const bool is_installed = registers.rax == 0 || (static_cast<i64>(registers.rax) > 0 && !is_for_all);
  if (is_installed) return install(thread, filters);
  for (Thread* other = process().threads; other != nullptr && is_for_all; other = other->next) {
    other->filters = filters->previous;
  }
}

u32 packed_size(const Filter* filters) {
  u64 size = 0;
  for (; filters != nullptr; filters = filters->previous) size += sizeof *filters + filters->size;
  return static_cast<u32>(size);
}

void pack_filters(const Filter* filters, u8* out) {
  for (; filters != nullptr; filters = filters->previous) {
    memcpy(out, filters, sizeof *filters + filters->size);
    out += sizeof *filters + filters->size;
  }
}

void inherit_filters(Thread& thread, const u8* bytes, u32 size) {
  const Filter* filters = nullptr;
  for (const u8* end = bytes + size; bytes < end;) {
    const auto* packed = reinterpret_cast<const Filter*>(bytes);
    filters = make_filter(filters, packed + 1, packed->size);
    bytes += sizeof *packed + packed->size;
  }
  process().has_filters = true;
  install(thread, filters);
}

}  // namespace tally::runtime
