#include "qemu/plugin/cpu.h"

#include <unistd.h>

namespace tally::guest {
namespace {

constexpr u64 kNever = ~u64{0};
// A transfer that fits nothing must not cost the whole depth of a runaway stack.
constexpr size_t kMaxSearchedFrames = 1 << 14;
// Thumb-1 switch routines return to a case of their caller, up to this far from the call.
constexpr u64 kMaxReturnSkip = 1 << 13;

bool may_hold(const Function& function, const Place& place) {
  if (place.function != nullptr) return place.function == &function;
  return !function.has_symbol && function.image == place.image;
}

}  // namespace

Cpu::Cpu(Book& book, Code& code, u64* progress)
    : row_(book.append(book.ledger().cpus, {.progress = kNoBlock, .node = kNone, .lane = kNone})),
      book_(book),
      code_(code),
      tree_(book) {
  progress_ = progress != nullptr ? progress : &row_.progress;
  *progress_ = kNoBlock;
}

void Cpu::set_resting(bool resting) {
  if (!stopped_) row_.progress = *progress_;
  row_.resting = resting || stopped_;
}

// The parent counts the block that forked, so here it is owed before it is settled.
void Cpu::continue_in_child(u64 progress) {
  for (Context& context : contexts_) {
    if (context.row.kind != ThreadKind::fiber) context.row.id = gettid();
  }
  for (const auto& level : task_->levels) level->stack.announce_frames();
  row_.progress = progress;
  row_.charged_until = row_.clock;
  row_.clock -= running_block()->size;
  running_block()->row->count--;
  row_.lane = stack().lane();
  note_open_node();
}

Block* Cpu::running_block() {
  const u32 index = block_of(*progress_);
  return index != kNone ? static_cast<Block*>(book_.ledger().blocks.rows[index].details) : nullptr;
}

void Cpu::settle(Block& next) {
  if (stopped_) return;
  Block* whole = running_block();
  whole != nullptr ? leave_block(*whole, next) : begin_first_task(*next.place);
  if (stopped_) return;
  note_open_node();
  row_.progress = *progress_ = next.row->first_progress;
}

void Cpu::begin_first_task(Place& entry) {
  reset_ = is_user_mode() ? nullptr : &entry;
  begin_task(add_task(), entry,
             contexts_.emplace_back(book_, ThreadKind::thread, nullptr, is_user_mode() ? gettid() : 0));
}

// After a trap, the block that has just run is not `from`, and no habit forms.
void Cpu::form_habit(const Block& from, const Block& next, Effect effect, const EdgeRow& edge) {
  const bool is_known = find_habit(*next.row) != nullptr;
  if (is_known || book_.request().numbers.trace || from.whole_progress != *progress_ || !from.crossings.empty()) return;
  const Place& to = *next.place;
  const u64 return_address = effect == Effect::ret ? to.address : from.last.end();
  auto& [habit, older] = habit_slots(*next.row);
  older = habit;
  habit = {*progress_, next.row,   &code_.joint_count(from, edge), to.function, return_address, from.returns, from.size,
           effect,     to.is_entry};
}

void Cpu::leave_block(Block& whole, Block& next) {
  const u64 limit = book_.request().numbers.instruction_limit;
  const bool must_check = row_.clock + whole.size >= row_.check_at;
  if (must_check) {
    row_.check_at = limit == 0 ? kNever : book_.has_threads() ? 0 : limit;
    row_.progress = *progress_;
    book_.wait_while_held(row_);
  }
  u32 ran = whole.size;
  if (*progress_ != whole.whole_progress) {
    ran = instructions_run({&book_.ledger().steps.rows[whole.row->first_step], whole.size}, *progress_);
    const bool went_on = ran < whole.size && next.place->address == whole.instructions[ran].end();
    if (went_on && next.place->vector == kNoVector) ran++;
  }
  Block& from = code_.prefix(whole, ran);
  if (must_check && limit != 0 && stop_at_limit(from)) return;
  if (!returns_from_signal_ && is_trap(from, *next.place))
    return is_user_mode() ? take_signal(from, next) : take_trap(from, next);
  count(from);
  returns_from_signal_ ? return_from_signal(from, next) : follow(from, next);
}

bool Cpu::stop_at_limit(Block& from) {
  const u64 clock = row_.clock + from.size;
  const u64 total = book_.add_instructions(clock - std::exchange(reported_clock_, clock));
  const u64 limit = book_.request().numbers.instruction_limit;
  if (total < limit) return false;
  count(code_.prefix(from, from.size - std::min<u64>(total - limit, from.size)));
  note_open_node();
  row_.progress = *progress_ = kNoBlock;
  row_.resting = stopped_ = true;
  book_.end_run();
  return true;
}

void Cpu::count(Block& block) {
  book_.increment(block.row->count);
  if (!block.crossings.empty()) [[unlikely]] {
    return count_crossings(block);
  }
  row_.clock += block.size;
  charge();
}

void Cpu::count_crossings(const Block& block) {
  const u64 start = row_.clock;
  for (const Block::Crossing& crossing : block.crossings) {
    row_.clock = start + crossing.step;
    charge();
    stay_in(*crossing.place);
    note_open_node();
  }
  row_.clock = start + block.size;
  charge();
}

EdgeRow& Cpu::edge(const Block& from, const Place& to, EdgeKind kind) {
  CachedEdge& cached = edges_[(from.index * 0x9e5U + (to.address >> 1)) % edges_.size()];
  if (cached.from != &from || cached.to != &to) cached = {&from, &to, &code_.edge(from, to, kind)};
  return *cached.row;
}

void Cpu::follow(Block& from, Block& next) {
  const Instruction& last = from.last;
  Place& to = *next.place;
  if (last.flow == Flow::trap_return) [[unlikely]] {
    leave_handler(from);
    return resume(next, from);
  }
  if (last.falls_through() && to.address == last.end()) {
    note_handler_state(last);
    if (from.size > 0) go_on(from, next, EdgeKind::fall_through);
  } else if (last.flow == Flow::ret) {
    return_to(from, next);
  } else if (last.flow == Flow::call) {
    call(from, next);
  } else if (last.indirect) {
    jump_indirectly(from, next);
  } else if (last.flow == Flow::jump) {
    go_on(from, next, EdgeKind::jump);
  }
}

// A jump or a fall-through. One that stays in its function takes a shortcut from now on.
void Cpu::go_on(Block& from, Block& next, EdgeKind kind) {
  Place& to = *next.place;
  EdgeRow& row = edge(from, to, kind);
  book_.increment(row.count);
  stay_in(to);
  if (from.last.sets_resume_address || from.last.flow == Flow::system_call) return;
  form_habit(from, next, Effect::jump, row);
  const Function* function = from.place->function;
  const bool stays =
      function != nullptr ? may_hold(*function, to) : to.function == nullptr && to.image == from.place->image;
  if (stays && !from.last.indirect && from.crossings.empty() && from.whole_progress == *progress_) {
    code_.add_shortcut(from, next, row);
  }
}

// Control that reaches another function without a call takes over the frame.
void Cpu::stay_in(Place& place) {
  if (may_hold(*stack().top().function, place)) return;
  const Function& function = code_.function_of(place);
  stack().replace_top(function, place.is_entry);
}

void Cpu::call(Block& from, Block& next) {
  Place& to = *next.place;
  EdgeRow& row = edge(from, to, EdgeKind::call);
  book_.increment(row.count);
  // Calls also serve as long jumps, and to read the program counter.
  if (!to.is_entry && (to.function == stack().top().function || to.address == from.last.end())) return;
  const Function& function = to.function != nullptr ? *to.function : code_.function_of(to);
  stack().push(function, to.is_entry, from.last.end(), from.returns, next_serial_++);
  if (to.is_entry) form_habit(from, next, Effect::call, row);
}

void Cpu::jump_indirectly(Block& from, Block& next) {
  Place& to = *next.place;
  const bool leaves_function = !may_hold(*stack().top().function, to);
  const bool may_switch =
      from.last.on_new_stack || (level_->restore.happened && (leaves_function || in_firmware_handler()));
  if (to.address == stack().top().return_address || may_switch || ends_handler(from, &to)) return return_to(from, next);
  if (!leaves_function || to.is_entry) return go_on(from, next, EdgeKind::jump);
  book_.increment(edge(from, to, EdgeKind::jump).count);
  unwind_to(to);
  stay_in(to);
}

void Cpu::return_to(Block& from, Block& next) {
  Place& to = *next.place;
  Restore& restore = level_->restore;
  if (restore.happened && return_from_save(to)) return;
  if (to.address == stack().top().return_address) {
    // A handler may restore a task's registers in a subroutine, and switch to it only as it ends.
    if (restore.happened && (!in_firmware_handler() || restore.owner() == task_)) restore = {};
    if (stack().top().returns != nullptr && may_hold(*stack()[stack().depth() - 2].function, to)) {
      form_habit(from, next, Effect::ret, *stack().top().returns);
    }
    return return_from_top(to);
  }
  if (ends_handler(from, &to)) {
    leave_handler(from);
    return resume(next, from);
  }
  return_astray(from, to);
}

void Cpu::return_from_top(Place& to) {
  if (stack().top().returns != nullptr) book_.increment(stack().top().returns->count);
  stack().pop();
  stay_in(to);
}

// A return, or a jump like one, that does not go where the innermost call came from.
void Cpu::return_astray(Block& from, Place& to) {
  const size_t depth = stack().depth();
  for (size_t i = depth - 1; i > 0 && depth - i < kMaxSearchedFrames; i--) {
    if (stack()[i].return_address != to.address) continue;
    level_->restore = {};
    stack().pop_to(i + 1);
    return return_from_top(to);
  }
  const bool is_new_task = starts_task(from, to);
  if (!may_hold(*stack().top().function, to) || from.last.flow == Flow::ret) level_->restore = {};
  if (is_new_task) return begin_task(add_task(), to);

  book_.increment(edge(from, to, EdgeKind::jump).count);
  const bool is_return = from.last.flow == Flow::ret;
  if (to.function == nullptr && depth > 1 && is_return &&
      to.address - stack().top().return_address + kMaxReturnSkip < 2 * kMaxReturnSkip) {
    stack().pop();
  } else if (!to.is_entry && !unwind_to(to) && depth > 1 && is_return) {
    note_unexplained();
  }
  stay_in(to);
}

// That of the innermost frame of the function of `place`, or 0.
size_t Cpu::depth_of(const CallStack& frames, const Place& place) {
  for (size_t depth = frames.depth(); depth > 0 && frames.depth() - depth < kMaxSearchedFrames; depth--) {
    if (frames[depth - 1].function == place.function) return depth;
  }
  return 0;
}

// Drops frames until the function of `to` is innermost, as an exception does. Returns whether it is open at all.
bool Cpu::unwind_to(const Place& to) {
  const size_t depth = depth_of(stack(), to);
  if (depth == 0) return is_user_mode() && unwind_out_of_signal(to);
  stack().pop_to(depth);
  return true;
}

}  // namespace tally::guest
