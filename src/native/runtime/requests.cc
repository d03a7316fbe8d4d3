// What generated code asks of the runtime.
#include <linux/mman.h>

#include "native/abi/position.h"
#include "native/runtime/actions.h"
#include "native/runtime/client_requests.h"
#include "native/runtime/frames.h"
#include "native/runtime/heap.h"
#include "native/runtime/model.h"
#include "native/runtime/modules.h"
#include "native/runtime/regions.h"
#include "native/runtime/retire.h"
#include "native/runtime/signals.h"
#include "native/runtime/sites.h"
#include "native/runtime/syscalls.h"
#include "native/runtime/threads.h"
#include "native/runtime/watched_frames.h"

namespace tally::runtime {
namespace {

// Its child may have no FS of its own.
void tell_threads_by_id() {
  const Lock lock;
  process().tells_threads_by_id = true;
  for (const Module& module : process().modules) {
    if (module.descriptor != nullptr && known_module_at(module.begin) == &module) module.state().can_check_quickly = 0;
  }
}

void before_call(Thread& thread, Registers& registers, abi::CallHook hook) {
  switch (hook) {
    case abi::CallHook::sets_handler: return unwrap_for_a_moment(thread, static_cast<u32>(registers.rdi));
    case abi::CallHook::ends_process:
      note_ending(thread, abi::ProcessRecord::ending);
      thread.header().owner = 0;
      return;
    case abi::CallHook::clones: return tell_threads_by_id();
    case abi::CallHook::protects_memory:
      if ((registers.rdx & PROT_WRITE) == 0) return;
      return before_changing(registers.rdi, registers.rdi + align_up(registers.rsi, kPage), abi::Note::made_writable);
    case abi::CallHook::switches_stack: thread.header().has_switched = true; return;
    case abi::CallHook::takes_code_address: registers.rdi = to_original(registers.rdi); return;
    default: thread.call_argument = registers.rdi;
  }
}

void after_call(const Thread& thread, Registers& registers, abi::CallHook hook) {
  if (hook == abi::CallHook::gives_code_address) {
    registers.rax = to_original(registers.rax);
    return;
  }
  // The program's own function of the same name may be of another kind.
  const i64 count = static_cast<int>(registers.rax);
  if (count <= 0 || thread.call_argument % sizeof(u64) != 0 || !is_readable(thread.call_argument, count * sizeof(u64)))
    return;
  for (u64* address = at<u64>(thread.call_argument); address < at<u64>(thread.call_argument) + count; address++) {
    if (const u64 original = to_original(*address); original != *address) *address = original;
  }
}

// The assembly files say what each request finds in the registers. Returns the registers to go on with.
Registers* serve(Thread& thread, Registers& registers) {
  u64* const stack = at<u64>(registers.rsp());
  constexpr int kSpilledRax = -4;
  const auto argument = static_cast<u32>(registers.request >> 8);
  const auto kind = static_cast<u8>(registers.request);
  switch (kind) {
    case TALLY_REQUEST_NEW_TARGET: {
      const Lock lock;
      registers.rcx = add_target(thread, static_cast<u32>(stack[-2]), stack[-1]);
      break;
    }
    case TALLY_REQUEST_BEFORE_SYSCALL: return before_syscall(thread, registers);
    case TALLY_REQUEST_AFTER_SYSCALL: return after_syscall(thread, registers);
    case TALLY_REQUEST_BEFORE_CALL: before_call(thread, registers, static_cast<abi::CallHook>(argument)); break;
    case TALLY_REQUEST_AFTER_CALL: after_call(thread, registers, static_cast<abi::CallHook>(argument)); break;
    case TALLY_REQUEST_SIGNAL: return on_signal(thread, registers);
    case TALLY_REQUEST_HANDLER_RETURNED: on_handler_returned(thread, registers); break;
    case TALLY_REQUEST_DEPART: depart(thread, registers); break;
    case TALLY_REQUEST_CALL:
    case TALLY_REQUEST_TAIL_CALL:
      charge(thread, static_cast<i32>(stack[2]) >> 8);
      open_frame(thread, registers.rsp() + argument, static_cast<u32>(stack[1]), stack[2] % 256,
                 kind == TALLY_REQUEST_TAIL_CALL);
      break;
    case TALLY_REQUEST_ENTER:
    case TALLY_REQUEST_LAND:
      come_from_outside(thread, registers.rsp(), registers.resume - (kind == TALLY_REQUEST_ENTER ? 1 : 0));
      follow_watched_frames(thread, {.rsp = registers.rsp()});
      break;
    case TALLY_REQUEST_LEAVE:
      close_frame(thread, registers.rsp());
      follow_watched_frames(thread, {.rsp = registers.rsp(), .is_return = true, .result = stack[kSpilledRax]});
      break;
    case TALLY_REQUEST_TRANSFER: {
      const auto link = static_cast<u32>(registers.rsi);
      follow_link(thread, registers.rsp() + argument, link);
      const bool is_return = thread.window->get<abi::FrameLink>(link).is_return;
      follow_watched_frames(thread, {registers.rsp() + argument, stack[-1], is_return, stack[kSpilledRax]});
      break;
    }
    case TALLY_REQUEST_CLIENT: serve_client_request(thread, registers); break;
    case TALLY_REQUEST_REGION_FUNCTION: begin_function_region(thread, registers); break;
    case TALLY_REQUEST_ALLOCATOR:
      enter_allocator(thread, registers, __builtin_bit_cast(abi::Allocator, argument));
      break;
    case TALLY_REQUEST_FIRST_MISS: count_first_miss(thread); break;
    case TALLY_REQUEST_MANY_ACCESSES:
      simulate_many(thread, registers, __builtin_bit_cast(abi::ManyAccesses, argument));
      break;
    case TALLY_REQUEST_RING_ROOM: wait_for_ring_room(thread); break;
    case TALLY_REQUEST_TO_ORIGINAL: stack[0] = to_original(stack[0]); break;
    case TALLY_REQUEST_RETURN_TO_COPY: {
      u64& return_address = stack[argument / sizeof(u64)];
      return_address = return_address_in_copy(return_address);
      break;
    }
    default: give_up_gs(registers); registers.resume = to_original(registers.resume - 1);
  }
  return &registers;
}

}  // namespace

extern "C" Registers* tally_serve(Registers& registers) {
  Thread& thread = this_thread();
  const auto kind = static_cast<u8>(registers.request);
  const bool sees_frames = registers.outer == nullptr && kind != TALLY_REQUEST_NEW_TARGET && kind != TALLY_REQUEST_CALL;
  if (sees_frames && process().watches_frames) unmark_frames(thread);
  Registers* const next = serve(thread, registers);
  if (sees_frames && process().watches_frames) mark_frames(thread);
  return next;
}

}  // namespace tally::runtime
