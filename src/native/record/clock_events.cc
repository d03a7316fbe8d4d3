#include "native/record/clock_events.h"

#include <asm/perf_regs.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <bit>

#include "base/support/error.h"

namespace tally::record {
namespace {

constexpr u64 kRingSize = 16 * abi::kPageSize;

// A PERF_RECORD_SAMPLE with the fields that are asked for.
struct SampleRecord {
  perf_event_header header;
  u32 process;
  u32 thread;
  u64 has_registers;
  u64 rcx;
  u64 rip;
};

Descriptor open_event(int cpu, bool excludes_kernel) {
  perf_event_attr event{};
  event.size = sizeof event;
  event.type = PERF_TYPE_SOFTWARE;
  event.config = PERF_COUNT_SW_CPU_CLOCK;
  event.sample_period = ClockEvents::kPeriod;
  event.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_REGS_USER;
  event.sample_regs_user = 1 << PERF_REG_X86_CX | 1 << PERF_REG_X86_IP;
  event.disabled = event.inherit = event.enable_on_exec = event.exclude_hv = 1;
  event.exclude_kernel = excludes_kernel ? 1 : 0;
  return Descriptor(static_cast<int>(syscall(__NR_perf_event_open, &event, 0, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
}

}  // namespace

// An event that children inherit can have a ring only if it is for one CPU.
ClockEvents::ClockEvents() try {
  for (int cpu = 0, cpus = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF)); cpu < cpus; cpu++) {
    // Samples in the kernel show where the program takes its page faults, but most users may not have them.
    Descriptor event = open_event(cpu, false);
    if (!event) event = open_event(cpu, true);
    if (!event) continue;
    rings_.push_back(std::make_unique<SharedPages>(event.get(), 0, abi::kPageSize + kRingSize));
    events_.push_back(std::move(event));
  }
} catch (const Error&) {
  fail("cannot map the kernel's samples; other profilers may be using up kernel.perf_event_mlock_kb");
}

void ClockEvents::drain(const std::function<void(u32, u64)>& visit) {
  for (const std::unique_ptr<SharedPages>& ring : rings_) {
    auto& state = ring->at<perf_event_mmap_page>();
    const u64 head = __atomic_load_n(&state.data_head, __ATOMIC_ACQUIRE);
    for (u64 tail = state.data_tail; tail < head;) {
      // A record may wrap round the ring's end, but only between two words.
      std::array<u64, sizeof(SampleRecord) / sizeof(u64)> words{};
      for (u64 i = 0; i < words.size(); i++)
        words[i] = ring->at<u64>(abi::kPageSize + (tail + i * sizeof(u64)) % kRingSize);
      const auto record = std::bit_cast<SampleRecord>(words);
      tail += record.header.size;
      if (record.header.type != PERF_RECORD_SAMPLE || record.header.size != sizeof record) continue;
      // The `syscall` instruction leaves the address after it in rcx.
      const bool is_in_kernel = (record.header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
      if (!is_in_kernel || record.rcx != record.rip) visit(record.thread, record.rip);
    }
    __atomic_store_n(&state.data_tail, head, __ATOMIC_RELEASE);
  }
}

}  // namespace tally::record
