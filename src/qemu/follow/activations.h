// All activations of a guest, and the search for the one that a CPU is resuming.
//
// A task is the stack that it runs on. Two tasks may be suspended at the same instruction, and every kernel keeps
// their registers in its own way. But whatever the kernel does, a task goes on with the stack pointer that it had:
//
//   sensor  was interrupted in crc()      with sp = 0x20000f40
//   logger  was interrupted in crc()      with sp = 0x20001740
//   shell   called switch_to() from wait() with sp = 0x20001fa0
//
// A handler that returns into crc() with sp = 0x20001740 resumes logger. A return into wait() with sp = 0x20001fa0
// resumes shell, whether a handler or a plain function makes it. The same search follows longjmp and C++ exceptions,
// which resume an outer frame of the running activation.
#pragma once

#include <deque>
#include <unordered_map>
#include <utility>
#include <vector>

#include "qemu/follow/activation.h"

namespace tally::guest {

enum class Fit : u8 {
  none,
  loose,  // the address fits, and the stack pointer may
  close,  // both lie where one of the activation's frames can be
  exact,  // both are what an interruption or a call has left
};

// Where an activation goes on.
struct Resumption {
  Activation* activation = nullptr;
  Fit fit = Fit::none;
  size_t depth = 0;                    // the frames that remain
  std::optional<size_t> interruption;  // the one that it goes on from, if any
  u32 return_edge = kNoSite;           // of the call that it returns from, if any
};

// A call of a function that may start a copy of its caller, which then returns from the same call on another stack.
struct Fork {
  std::vector<OpenFrame> frames;
  u64 sp;
};

class Activations {
 public:
  explicit Activations(CounterFile& file) : file_(file) {}

  Context& add_context(const ContextRow& identity, bool is_shared) {
    return contexts_.emplace_back(file_, identity, is_shared);
  }
  Activation& add(Context& context, Activation::Kind kind, u64 sp);
  Activation& add_task(const Function& entry, u64 sp);
  bool has_tasks() const { return tasks_ > 0; }
  std::list<Activation>& all() { return all_; }

  void note_fork(u64 return_address, Fork fork) { forks_[return_address] = std::move(fork); }
  // The last one that returns there, if any.
  const Fork* fork_returning_to(u64 address) const {
    const auto found = forks_.find(address);
    return found != forks_.end() ? &found->second : nullptr;
  }

  // Ends an activation that is not running, and the handlers that are open on top of it.
  void close(Activation& activation);
  void close_handlers(Activation& activation);
  void link(Activation& interrupted, Activation& handler);

  // Only suspended activations are in the index, by their `sp`.
  void index(Activation& activation) { activation.in_index = suspended_.emplace(activation.sp, &activation); }
  void unindex(Activation& activation);

  // The best fit for control at `to` with this stack pointer. `likely`, and what it interrupted, are tried first.
  Resumption find(const Location& to, u64 sp, Activation* likely) const;
  static Resumption fit(Activation& activation, const Location& to, u64 sp);
  bool is_any_suspended_between(u64 low, u64 high) const {
    const auto above = suspended_.upper_bound(low);
    return above != suspended_.end() && above->first < high;
  }
  // The activation that a trap cut into at just this stack pointer.
  Activation* interrupted_at(u64 sp) const;
  // The activation that gave up the CPU by a call, and has `sp` in the frame of that call.
  Activation* switched_out_at(u64 sp) const;
  // The activation that a handler has sent to new code. That either has its very stack pointer, or has its registers
  // and runs on a stack that the handler chose, or up to `reach` bytes further down its own.
  Activation* diverted_to(const Location& to, u64 sp, u64 registers, u64 reach) const;
  // The task that a trap cut into between `least` and `most` bytes above `sp`.
  Activation* interrupted_above(u64 sp, u64 least, u64 most) const;

 private:
  template <typename Predicate>
  Activation* first_near(u64 sp, Predicate matches) const;

  CounterFile& file_;
  std::deque<Context> contexts_;
  std::list<Activation> all_;
  std::multimap<u64, Activation*> suspended_;
  u64 tasks_ = 0;
  Context* other_tasks_ = nullptr;
  std::unordered_map<u64, u32> tasks_by_stack_;
  std::unordered_map<u64, Fork> forks_;
};

}  // namespace tally::guest
