#include "qemu/follow/cpu.h"

#include <algorithm>

namespace tally::guest {
namespace {

std::unique_ptr<TrapModel> model_for(Guest& guest, Registers& registers, u64 guest_base) {
  const InstructionSet set = registers.instruction_set();
  if (guest.file.status().is_user_mode) return make_signal_model(registers, set, guest_base, guest.code);
  switch (set) {
    case InstructionSet::cortex_m: return make_cortex_m_model(registers);
    case InstructionSet::t32:
    case InstructionSet::a32: return make_aarch32_model(registers, guest.code);
    case InstructionSet::a64: return make_aarch64_model(registers);
    default: return make_riscv_model(registers, set == InstructionSet::riscv64);
  }
}

}  // namespace

Cpu::Cpu(Guest& guest, u32 number, std::unique_ptr<Registers> registers, u64 guest_base)
    : registers_(std::move(registers)),
      core_(guest, number, model_for(guest, *registers_, guest_base)),
      calls_(core_),
      traps_(core_, calls_),
      stopwatches_(core_) {}

// Repeats a transfer that needs a new node, more room or an event in the timeline.
bool Cpu::repeat_slowly(u64& progress, const Block& next) {
  const Transfer* transfer = next.entrances.find(progress);
  if (transfer == nullptr || transfer->kind == Transfer::Kind::stay) return false;
  CpuRow& row = core_.row;
  const u64 clock = row.clock + transfer->counted.instructions;
  if (clock >= row.check_at.load(std::memory_order_relaxed)) return false;
  if (core_.sp + transfer->lowest_stack < core_.stack_floor) return false;
  const u64 sp = core_.sp + transfer->stack_change;
  CallStack& frames = core_.frames();
  if (transfer->kind == Transfer::Kind::ret && !frames.returns_by(*transfer, sp)) return false;

  count_cached(progress, transfer->counted, clock, next);
  core_.attribute();
  core_.sp = sp;
  switch (transfer->kind) {
    case Transfer::Kind::ret: frames.pop_run(); break;
    case Transfer::Kind::call: frames.call(transfer->entry, transfer->return_address, sp); break;
    default: frames.tail_call(transfer->entry);
  }
  row.node = frames.top().node;
  return true;
}

void Cpu::enter(u64& progress, Block& next) {
  Guest& guest = core_.guest;
  CpuRow& row = core_.row;
  if (guest.file.status().pause && !guest.has_ended()) {
    row.progress = progress;
    guest.file.wait_while_paused(row);
  }
  const CounterFile::Lock guard = guest.file.lock();
  if (guest.has_ended()) return;
  Location& to = *next.location;
  if (core_.running != nullptr) {
    leave_block(progress, next);
  } else {
    reset_ = guest.file.status().is_user_mode ? nullptr : &to;
    core_.sp = core_.model->stack_pointer();
    core_.start_up(to);
    stopwatches_.check_mask(to.in_image);
  }
  core_.finish_update();
  if (guest.has_ended() || !pass_marker(to)) return;
  if (row.clock >= row.check_at) guest.schedule_checks();
  row.progress = progress = next.entrances.start_progress;
}

Block& Cpu::block_with(u64 progress) const {
  return *static_cast<Block*>(core_.guest.file.counters().blocks.rows[block_of(progress)].block);
}

// The instructions that are known to have completed.
Block& Cpu::reached_part(Block& whole, u64 progress, const Location& to) {
  u32 size = whole.size;
  if (progress != whole.whole_progress || whole.last.row.undefined) {
    const InstructionRow* rows = core_.guest.file.counters().instructions.rows;
    size = instructions_run({rows + whole.row->first_instruction, whole.size}, progress);
    if (size < whole.size && to.address == whole.instructions[size].end() && !to.is_vector) size++;
  } else if (!to.is_vector && !whole.can_reach(to.address) && whole.last.flow != Flow::system_call) {
    // QEMU has left the block to run one of its instructions while all other threads stand still.
    size = std::ranges::find(whole.instructions, to.address, &Instruction::address) - whole.instructions.begin();
  }
  return core_.guest.code.prefix(whole, size);
}

void Cpu::leave_block(u64 progress, Block& next) {
  TrapModel& model = *core_.model;
  Location& to = *next.location;
  const std::optional<ReportedTrap> reported = std::exchange(reported_, std::nullopt);
  stopwatches_.wake();
  Block& whole = block_with(progress);
  Block* from = &reached_part(whole, progress, to);

  const u64 expected_sp = core_.sp + from->stack_change(to.address);
  const bool is_fixed = from->stack.write == StackWrite::fixed;
  const Step step{*from, to, *core_.running, is_fixed ? std::optional(expected_sp) : std::nullopt};
  const bool is_reset = &to == reset_ && !from->can_reach(to.address);
  Passage passage = is_reset ? Passage::unknown : model.classify(step);
  if (reported && passage != Passage::handler_exit) passage = Passage::trap;
  Trap trap;
  if (passage == Passage::trap) {
    trap = model.describe(step);
    if (reported && !reported->is_interrupt && trap.kind == Trap::Kind::fault) trap.fault_address = reported->address;
    from = &traps_.completed_part(whole, *from, progress, trap);
  }
  if (!count(*from)) return;
  if (from->last.effect != SystemEffect::none || from->restores_task) apply_system_effect(*from);

  switch (passage) {
    case Passage::ordinary:
      core_.move_stack_pointer(*from, to.address, is_fixed ? expected_sp : model.stack_pointer());
      return calls_.follow(*from, next, progress);
    case Passage::trap:
      traps_.enter(*from, from != &whole ? &whole.instructions[from->size] : nullptr, next, trap);
      return note_handler_start(trap, to);
    case Passage::handler_exit:
      if (const std::optional<Trap> chained = traps_.leave(*from, next, reported.has_value())) {
        return note_handler_start(*chained, to);
      }
      return stopwatches_.check_mask(to.in_image);
    case Passage::unknown:
      core_.suspend();
      core_.sp = model.stack_pointer();
      return is_reset ? core_.start_up(to) : calls_.lose_track(next);
  }
}

void Cpu::note_handler_start(const Trap& trap, const Location& vector) {
  // A Cortex-M interrupt can pass a mask that is set for lower priorities only.
  const bool was_unmasked =
      trap.kind == Trap::Kind::interrupt && !core_.model->convention().handlers_return_like_functions;
  if (was_unmasked) stopwatches_.note_unmasked();
  stopwatches_.check_mask(vector.in_image);
}

void Cpu::apply_system_effect(const Block& block) {
  TrapModel& model = *core_.model;
  const Instruction& last = block.last;
  Activation& running = *core_.running;
  running.has_restored_task |= block.restores_task;
  switch (last.effect) {
    case SystemEffect::none: return;
    case SystemEffect::wait:
      if (running.kind == Activation::Kind::scheduler) core_.note_idle();
      return;
    case SystemEffect::vector_base: return model.add_vectors(model.written_by(last), core_.guest.code);
    case SystemEffect::process_stack:
      if (running.is_handler()) running.process_stack = model.written_by(last);
      return;
    default: model.note_effect(last, running.is_handler()); stopwatches_.check_mask(block.in_image(last.address));
  }
}

// These return false if the run has ended.
bool Cpu::count(Block& block) {
  CpuRow& row = core_.row;
  if (row.clock + block.size >= row.check_at && !pass_limit(block)) return false;
  const u64 start = row.clock;
  block.row->count++;
  for (const Block::Crossing& crossing : block.crossings) {
    row.clock = start + crossing.instruction;
    core_.attribute();
    calls_.reach(*crossing.location, crossing.edge);
    row.node = core_.frames().top().node;
    const Location& location = *crossing.location;
    if (!location.starts_counting && !location.ends_run) continue;
    // Only the part before an end is counted, and only the part after a start.
    BlockRow& before = *core_.guest.code.prefix(block, crossing.instruction).row;
    block.row->count--;
    before.count++;
    if (!pass_marker(*crossing.location)) return false;
    block.row->count++;
    before.count--;
  }
  row.clock = start + block.size;
  core_.attribute();
  return true;
}

bool Cpu::pass_limit(Block& block) {
  Guest& guest = core_.guest;
  const u64 left = guest.instructions_left();
  if (left > block.size) {
    core_.row.check_at = 0;  // so that enter() shares out what is left
    return true;
  }
  core_.row.check_at = ~u64{0};
  if (count(guest.code.prefix(block, static_cast<u32>(left)))) guest.end_run();
  return false;
}

bool Cpu::pass_marker(Location& location) {
  Guest& guest = core_.guest;
  if (guest.file.status().is_counting) {
    if (!location.ends_run) return true;
    guest.end_run();
    return false;
  }
  if (location.starts_counting) {
    // The call that has just been cleared is the first one that counts.
    NodeRow& node = core_.nodes[core_.row.node];
    node.calls -= std::min<u64>(node.calls, 1);
    guest.start_counting();
    node.calls = 1;
    guest.code.count_edge(guest.code.entry_edge(location));
  }
  return true;
}

// Of several traps in a row, only the first has cut into a block.
void Cpu::note_trap(bool is_interrupt, u64 address) {
  if (!reported_) reported_ = {is_interrupt, address};
  core_.row.check_at = 0;
}

void Cpu::note_wait() {
  const CounterFile::Lock guard = core_.guest.file.lock();
  if (!core_.guest.has_ended()) stopwatches_.fall_asleep();
}

void Cpu::note_save_on_task_stack(u64 address) {
  const CounterFile::Lock guard = core_.guest.file.lock();
  Activation* task = core_.running->interrupted;
  if (task == nullptr || task->sp - address > core_.model->convention().largest_context) return;
  if (!core_.guest.has_ended()) core_.note_stack_use(*task, address);
}

// The parent counts the block that forked. The child will count it too as it leaves it, so it starts from minus one.
void Cpu::continue_in_child(u64 progress) {
  CpuRow& row = core_.row;
  core_.guest.restart_in_child(core_);
  row.progress = progress;
  row.clock -= block_with(progress).size;
  block_with(progress).row->count--;
  row.track = core_.frames().track();
  core_.finish_update();
}

}  // namespace tally::guest
