#include "native/runtime/client_requests.h"

#include "native/runtime/connection.h"
#include "native/runtime/model.h"
#include "native/runtime/regions.h"
#include "native/runtime/sites.h"
#include "native/runtime/timing.h"

namespace tally::runtime {
namespace {

using abi::Step;

enum Code : u32 {
  kRunningOnValgrind = 0x1001,
  kCachegrindStart = 0x43470000,
  kCachegrindStop,
  kDump = 0x43540000,
  kZero,
  kToggleCollection,
  kDumpWithName,
  kCallgrindStart,
  kCallgrindStop,
  kTallyBegin = 0x54410000,
  kTallyEnd,
  kTallyStart,
  kTallyStop,
};

// The recorder reads the counters before it answers, so they must be whole meanwhile.
void take_step(Thread& thread, Step step, u64 place, const char* name = "") {
  if (!process().is_recorded) return;
  const OwnTime own_time(thread);
  const u32 syscall = thread.header().syscall;
  cross(thread, place, 1);
  publish(thread.header().syscall, abi::kNotRunning);
  Files none;
  u32 verdict = 0;
  ask(thread, {.kind = abi::Request::own_step, .step = step}, name, none, at<abi::Answer>(word(&verdict)),
      sizeof verdict);
  thread.header().syscall = syscall;
  cross(thread, place, -1);
}

bool is_counting() { return acquire(process().file.header->switches) % 2 == 0; }

void set_counting(Thread& thread, bool counts, u64 place) {
  if (counts == is_counting()) return;
  take_step(thread, counts ? Step::start : Step::stop, place);
  if (counts && process().settings.is_stand_in) empty_caches(thread);
}

}  // namespace

void serve_client_request(Thread& thread, Registers& registers) {
  const u64* words = at<u64>(registers.rax);
  const u64 place = registers.resume;
  const bool is_stand_in = process().settings.is_stand_in;
  switch (words[0]) {
    case kRunningOnValgrind:
      // Programs take other paths under valgrind, which they must not do under `record`.
      if (is_stand_in) registers.rdx = 1;
      return;
    case kTallyBegin: return is_stand_in ? void() : begin_region(thread, at<char>(words[1]), place);
    case kTallyEnd: return end_region(thread, place);
    case kToggleCollection:
      return is_stand_in ? toggle_collection(thread, place) : set_counting(thread, !is_counting(), place);
    case kTallyStart:
    case kCachegrindStart:
    case kCallgrindStart: return set_counting(thread, true, place);
    case kTallyStop:
    case kCachegrindStop:
    case kCallgrindStop: return set_counting(thread, false, place);
    case kZero: return take_step(thread, Step::zero, place);
    case kDump: return take_step(thread, Step::dump, place);
    case kDumpWithName: return take_step(thread, Step::dump, place, words[1] != 0 ? at<char>(words[1]) : "");
    default: return;
  }
}

void finish_stand_in(Thread& thread) {
  if (process().settings.is_stand_in) take_step(thread, Step::finish, 0);
}

}  // namespace tally::runtime
