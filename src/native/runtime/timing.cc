// The time-stamp counter gives each call's duration. To split that into running and waiting takes the thread's CPU
// clock, which costs a system call of its own, so it is read only after a call that was long enough to have slept. The
// time that the thread has lost since the reading before is then that call's wait, as far as its duration allows.
#include "native/runtime/timing.h"

#include <linux/prctl.h>
#include <linux/seccomp.h>

#include "native/runtime/accounts.h"
#include "native/runtime/windows.h"

namespace tally::runtime {
namespace {

using abi::Account;

constexpr u64 kShortestSleep = 5'000;

bool has_clock() { return process().settings.is_timing() && !process().has_lost_ticks; }

u64 now() { return abi::nanoseconds_now(process().settings.tick_factor); }

// 0 where the sandbox forbids asking.
u64 cpu_now() {
  constexpr u64 kThreadClock = 3;
  u64 time[2] = {};
  sys(__NR_clock_gettime, kThreadClock, time);
  return time[0] * 1'000'000'000 + time[1];
}

u64 wait_within(Thread& thread, u64 end, u64 duration) {
  if (duration < kShortestSleep) return 0;
  const u64 cpu = cpu_now();
  if (cpu == 0) return duration;
  const auto lost = static_cast<i64>((end - thread.clock_readings[0]) - (cpu - thread.clock_readings[1]));
  thread.clock_readings[0] = end;
  thread.clock_readings[1] = cpu;
  return least<u64>(greatest<i64>(lost, 0), duration);
}

void start_clock(Thread& thread, const Account* account) {
  if (!has_clock()) return;
  abi::ThreadTimes& times = thread.header().times;
  const u64 offset = word(account) - thread.window->base;
  times.account = offset < TALLY_WINDOW ? static_cast<u32>(offset) : 0;
  publish(times.call_started, now());
}

void stop_clock(Thread& thread, Account* account) {
  abi::ThreadTimes& times = thread.header().times;
  if (!has_clock() || times.call_started == 0) return;
  const u64 end = now();
  const u64 duration = greatest(end, times.call_started) - times.call_started;
  const u64 wait = wait_within(thread, end, duration);
  if (account != nullptr) {
    account->values[Account::kCpu] += duration - wait;
    account->values[Account::kWait] += wait;
  }
  times.wall_offset += duration;
  times.cpu_offset += duration - wait;
  publish<u64>(times.call_started, 0);
}

bool forbids_ticks(u32 number, const Registers& r) {
  const auto operation = static_cast<u32>(r.rdi);
  if (number == __NR_seccomp) return operation == SECCOMP_SET_MODE_STRICT && r.rsi == 0;
  return number == __NR_prctl && ((operation == PR_SET_TSC && r.rsi == PR_TSC_SIGSEGV) ||
                                  (operation == PR_SET_SECCOMP && r.rsi == SECCOMP_MODE_STRICT));
}

// These do not come back, or not before the recorder has rewritten a program.
bool is_only_counted(u32 number) {
  return number == __NR_exit || number == __NR_exit_group || number == __NR_rt_sigreturn || number == __NR_execve ||
         number == __NR_execveat;
}

}  // namespace

void begin_timing(Thread& thread) {
  if (!process().settings.is_timing()) return;
  thread.timed_call = nullptr;
  for (TimedCall& call : thread.interrupted_calls) call = {};
  set_hooks(thread.header());
  if (!has_clock()) return;
  thread.clock_readings[0] = now();
  thread.clock_readings[1] = cpu_now();
  thread.header().times = {thread.clock_readings[0], thread.clock_readings[1]};
}

void end_timing(Thread& thread) {
  if (!has_clock()) return;
  abi::ThreadTimes& times = thread.header().times;
  times.final_cpu = greatest(cpu_now(), times.cpu_offset) - times.cpu_offset;
  publish(times.final_wall, now() - times.wall_offset);
}

void begin_call(Thread& thread, const Registers& registers) {
  if (!process().settings.is_timing()) return;
  const auto number = static_cast<u32>(registers.rax);
  abi::Window& header = thread.header();
  const u64 key = registers.resume ^ u64 { number } << 48;
  Account* account = find_account(*thread.window, Account::system_call, header.node, key);
  if (account == nullptr) {
    account = add_account(*thread.window, {0, header.node, key, block_of_copy(registers.resume),
                                           static_cast<u16>(least<u32>(number, 0xffff)), Account::kLastInstruction,
                                           Account::system_call});
  }
  thread.timed_call = account;
  if (account != nullptr) account->values[Account::kCount]++;
  if (has_clock() && forbids_ticks(number, registers)) {
    tell_user("the program has turned the time-stamp counter off, so its later system calls have no times");
    process().has_lost_ticks = true;
    header.tracing = 0;
  }
  if (!is_only_counted(number)) start_clock(thread, account);
}

void end_call(Thread& thread, const Registers& registers) {
  constexpr u64 kFirstError = -u64{4095};
  Account* const account = thread.timed_call;
  if (account == nullptr) return;
  thread.timed_call = nullptr;
  if (registers.rax >= kFirstError) account->values[Account::kErrors]++;
  stop_clock(thread, account);
}

void cancel_call(Thread& thread) {
  if (thread.timed_call != nullptr) thread.timed_call->values[Account::kCount]--;
  thread.timed_call = nullptr;
  stop_clock(thread, nullptr);
}

void interrupt_call(Thread& thread, u64 context) {
  if (thread.timed_call == nullptr || thread.header().syscall == 0) return;
  stop_clock(thread, thread.timed_call);
  memmove(thread.interrupted_calls + 1, thread.interrupted_calls, sizeof thread.interrupted_calls - sizeof(TimedCall));
  thread.interrupted_calls[0] = {thread.timed_call, context};
  thread.timed_call = nullptr;
}

void resume_call(Thread& thread, u64 context) {
  if (!process().settings.is_timing()) return;
  thread.timed_call = nullptr;
  for (TimedCall& call : thread.interrupted_calls) {
    if (call.signal_context != context) continue;
    thread.timed_call = call.account;
    call = {};
    return start_clock(thread, thread.timed_call);
  }
}

OwnTime::OwnTime(Thread& thread) : thread_(thread) { start_clock(thread, nullptr); }

OwnTime::~OwnTime() { stop_clock(thread_, nullptr); }

}  // namespace tally::runtime
