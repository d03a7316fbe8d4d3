#include "qemu/follow/trap_model.h"

#include <bit>

namespace tally::guest {

u64 TrapModel::hash_callee_saved() {
  constexpr u64 kPrime = 0x100000001b3;
  u64 hash = 0;
  for (u32 rest = convention_.callee_saved; rest != 0; rest &= rest - 1) {
    hash = std::rotl(hash ^ registers_.general(std::countr_zero(rest)), 29) * kPrime;
  }
  return hash;
}

Passage TrapModel::classify_by_vectors(const Step& step) {
  const Instruction& last = step.from.last;
  const Location& to = step.to;
  if (last.falls_through_to(to.address)) {
    // A system call that no handler serves, such as semihosting, goes straight on.
    return last.flow == Flow::system_call && to.is_vector && to.is_entry ? Passage::trap : Passage::ordinary;
  }
  if (last.flow == Flow::trap_return) return Passage::handler_exit;
  if (!step.from.can_reach(to.address)) return Passage::trap;
  return last.indirect && to.is_vector ? Passage::trap : Passage::ordinary;
}

}  // namespace tally::guest
