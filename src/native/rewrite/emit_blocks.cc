#include <algorithm>
#include <bit>

#include "binary/cfg/dead_registers.h"
#include "binary/x86/opcodes.h"
#include "native/rewrite/call_hooks.h"
#include "native/rewrite/emitter.h"
#include "native/rewrite/ocaml_stacks.h"

namespace tally::rewrite {

using x86::Instruction;

Emitter::Emitter(Job& job, u32 function)
    : job_(job),
      program_(job.program),
      plan_(job.plan),
      function_(job.program.functions[function]),
      code_(job.code[function]),
      writer_(job, function_, code_),
      sequences_(job, function_, writer_, code_),
      frames_(job, writer_, sequences_),
      lookups_(job, writer_, code_, sequences_, frames_),
      probes_(job, writer_, sequences_),
      labels_(function_.end_block - function_.first_block),
      opens_libraries_(job.has(abi::kLoaderIsLibc) && function_.name == "dlopen") {}

void Emitter::run() {
  for (u32 block = function_.first_block; block < function_.end_block; block++) {
    const Place place = place_of(block);
    labels(block) = {writer_.new_label(place), writer_.new_label(place)};
    for (const Instruction& instruction : program_.instructions_of(program_.blocks[block])) {
      has_client_requests_ |= ends_client_request(program_, instruction);
    }
  }
  emit_blocks(Place::main);
  emit_blocks(Place::side);
  for (u32 block = function_.first_block; block < function_.end_block; block++) {
    if (plan_.blocks[block].has(abi::kCountsDoor)) emit_door(block);
  }
  writer_.finish();
  std::ranges::stable_sort(code_.accesses, {}, &abi::Access::address);
  record_addresses();
}

void Emitter::emit_blocks(Place place) {
  writer_.move_to(place);
  u32 previous = cfg::kNone;
  for (u32 i = function_.first_block; i < function_.end_block; i++) {
    const u32 block = plan_.order[i];
    if (place_of(block) != place) continue;
    const u32 next = i + 1 < function_.end_block ? plan_.order[i + 1] : cfg::kNone;
    following_ =
        next != cfg::kNone && place_of(next) == place && !plan_.blocks[next].has(abi::kCountsEntry) ? next : cfg::kNone;
    if (place == Place::main && previous != cfg::kNone) align_loop(block, previous);
    emit_entry(block);
    emit_body(block);
    previous = block;
  }
  following_ = cfg::kNone;
  writer_.write_deferred(place);
}

// Padding pays before a block that runs far more often than the one before it, which makes it the head of a loop.
void Emitter::align_loop(u32 block, u32 previous) {
  const float runs = plan_.details[block].weight.runs;
  const bool is_busy = job_.options.frequencies.empty() ? runs >= 3 : plan_.runs_often(block);
  if (is_busy && runs >= 4 * plan_.details[previous].weight.runs) out().align(16, 11);
}

plan::Steps Emitter::steps(u32 block) const { return plan_.steps.empty() ? plan::Steps() : plan_.steps[block]; }

void Emitter::emit_entry(u32 block) {
  const cfg::Block& source = program_.blocks[block];
  Labels& own = labels(block);
  writer_.frame_as_at(source.address);
  writer_.bind(own.called);
  own.called_position = out().position();
  if (plan_.blocks[block].has(abi::kCountsEntry)) {
    writer_.span(abi::Span::calling, block);
    writer_.note("counts direct calls, since this function closes a cycle of calls");
    sequences_.count(plan_.counter_of(block, abi::kCountsEntry), source.live_in);
  }
  writer_.bind(own.body);
  own.body_position = out().position();
}

void Emitter::emit_entry_hooks() {
  const auto tell_runtime = [&](u8 request, u32 argument) {
    piece(abi::kInserted, "tells the runtime of this call", [&] { sequences_.request(request, argument); });
  };
  const u32 index = program_.blocks[function_.first_block].function;
  if (job_.region_functions.contains(index)) tell_runtime(TALLY_REQUEST_REGION_FUNCTION, 0);
  if (const auto allocator = job_.allocators.find(index); allocator != job_.allocators.end()) {
    tell_runtime(TALLY_REQUEST_ALLOCATOR, std::bit_cast<u32>(allocator->second));
  }
  if (const abi::CallHook hook = hook_on_entry(job_, function_); hook != abi::CallHook::none) {
    tell_runtime(TALLY_REQUEST_BEFORE_CALL, static_cast<u32>(hook));
  }
  if (const std::optional<u32> size = ocaml_fiber_size_read_by(program_.image, function_)) {
    piece(abi::kInserted, "gives each fiber room for the runtime",
          [&] { sequences_.set_variable(*size, kWordsOfOcamlFiber); });
  }
  if (opens_libraries_) {
    piece(abi::kInserted, "files opened from here on are libraries",
          [&] { sequences_.set_byte(TALLY_WINDOW_LOADING, 1); });
  }
}

void Emitter::emit_body(u32 block) {
  const cfg::Block& source = program_.blocks[block];
  job_.plan.blocks[block].pieces = static_cast<u32>(code_.pieces.size());
  writer_.span(abi::Span::body, block);
  if (block == function_.first_block) emit_entry_hooks();
  const u32 last = source.first + source.length - 1;
  const u32 exit = source.table != cfg::kNone       ? program_.tables[source.table].load
                   : source.flow == x86::Flow::next ? last + 1
                                                    : last;
  for (u32 i = source.first; i <= std::min(exit, last); i++) {
    const Instruction& instruction = program_.instructions[i];
    writer_.frame_as_at(instruction.address);
    if (i - source.first == plan_.details[block].pivot) emit_pivot(block);
    if (simulates()) emit_accesses(block, i - source.first);
    emit_preparations(block, instruction);
    if (i != exit) emit_instruction(instruction);
  }
  emit_exit(block);
}

void Emitter::emit_pivot(u32 block) {
  const abi::Block& source = plan_.blocks[block];
  const plan::BlockPlan& details = plan_.details[block];
  if (simulates()) emit_fetches(block);
  if (source.has(abi::kCountsBody)) {
    piece(abi::kCounter, "counts this block, whose count does not follow from the others",
          [&] { sequences_.count(plan_.counter_of(block, abi::kCountsBody), details.pivot_flags); });
  }
  const bool is_charged_by_exit =
      source.exit == abi::Exit::syscall || (job_.has(abi::kHasStacks) && plan_.exit_charges_body(block));
  if (steps(block).body == 0 || is_charged_by_exit) return;
  piece(abi::kStep, "adds up the instructions that have run",
        [&] { sequences_.charge(steps(block).body, details.pivot_flags, dead_register(block, block, details.pivot)); });
}

// For code that runs as often as the block `from`.
x86::Register Emitter::dead_register(u32 from, u32 block, u32 instruction) const {
  const bool is_worth_search =
      job_.has(abi::kHasStacks) && plan_.gets_long_code(from) && block != cfg::kNone && !has_client_requests_;
  return is_worth_search ? cfg::dead_register_at(program_, block, instruction) : x86::kNoRegister;
}

void Emitter::emit_preparations(u32 block, const Instruction& instruction) {
  // The function that the loader finds will return to whatever is on the stack, and may know nothing of swapping.
  if (job_.has(abi::kSwapsReturns) && !job_.has(abi::kSharesReturns) && starts_lazy_binding(program_, instruction)) {
    const TargetOperand slot{.kind = TargetOperand::in_memory, .memory = {.base = x86::rsp, .displacement = 8}};
    piece(abi::kInserted, "leads the return address back into the copy",
          [&] { lookups_.convert_to_copy(block, abi::SiteKind::to_copy, slot); });
  }
  if (has_client_requests_ && ends_client_request(program_, instruction)) {
    piece(abi::kInserted, "serves a request from tally.h or from valgrind's headers",
          [&] { sequences_.request(TALLY_REQUEST_CLIENT); });
  }
  if (instruction.has(x86::kUsesGs)) {
    piece(abi::kInserted, "ends the counting, since the program needs GS",
          [&] { sequences_.request(TALLY_REQUEST_USES_GS); });
  }
  if (instruction.has(x86::kRereadsReturn)) {
    piece(abi::kInserted, "leaves the original return address below rsp", [&] {
      sequences_.push_original(program_.blocks[block].address);
      out().move_rsp(sizeof(u64));
    });
  }
  if (instruction.has(x86::kHandlesReturn) && !job_.has(abi::kSwapsReturns)) {
    const bool is_popped = instruction.stack == x86::StackEffect::pop;
    const x86::Memory slot{.base = is_popped || instruction.has(x86::kRspSlot) ? x86::rsp : x86::rbp,
                           .displacement = is_popped ? 0 : instruction.value};
    piece(abi::kInserted, "makes the return address the original one",
          [&] { lookups_.convert_to_original({.kind = TargetOperand::in_memory, .memory = slot}); });
  }
}

void Emitter::emit_instruction(const Instruction& instruction) {
  if (instruction.is_call_to_next()) {
    return replace(instruction, "pushes the original address", [&] { sequences_.push_original(instruction.end()); });
  }
  if (instruction.has(x86::kLoadsReturn) && !job_.has(abi::kSwapsReturns)) {
    return replace(instruction, "loads the original return address", [&] {
      const x86::Operands operands = program_.operands_of(instruction);
      if (!operands.is_word_load()) return lookups_.compute_with_original(operands);
      sequences_.long_no_op();
      copy(instruction);
      lookups_.convert_to_original({.kind = TargetOperand::in_register, .reg = operands.at[0].reg});
    });
  }
  if (starts_ocaml_stack_check(program_, instruction)) {
    return replace(instruction, "makes the stack grow while it still has room for the runtime", [&] {
      out().with_memory(x86::opcodes::kLoadAddress, x86::r10,
                        x86::opcodes::at(x86::rsp, instruction.value - kRoomOnOcamlStack));
    });
  }
  writer_.note(nullptr, instruction.address);
  copy(instruction);
  code_.pieces.push_back(instruction.length);
}

void Emitter::copy(const Instruction& instruction) {
  const u32 start = out().position();
  out().append(program_.bytes_of(instruction));
  if (!instruction.has(x86::kRipRelative)) return;
  // The loader takes its own extent from `_end`, and would not find the copy.
  const bool is_loaders_end = job_.has(abi::kIsLoader) && instruction.has(x86::kLoadsAddress) &&
                              u64{instruction.target()} - program_.image.size < sizeof(u64);
  out().relative_at(start + instruction.field, instruction.length - instruction.field - 4,
                    {is_loaders_end ? kImageEnd : kOriginal, instruction.target()});
}

void Emitter::emit_door(u32 block) {
  const cfg::Block& source = program_.blocks[block];
  const cfg::Image& image = program_.image;
  code_.doors.push_back({block, out().position()});
  writer_.span(abi::Span::outside, block);
  writer_.frame_as_at(source.address);
  if (std::ranges::binary_search(job_.trampolines, block, {}, &Trampoline::block)) {
    writer_.note("the way in for code that is not rewritten: makes sure that the thread has counters");
    const bool starts_process =
        job_.has(abi::kStandsAlone) && image.base + source.address == image.file.header().e_entry;
    sequences_.call_routine(starts_process ? abi::Routine::start : abi::Routine::enter_from_outside);
  }
  if (job_.has(abi::kHasStacks)) {
    writer_.note(source.is_landing_pad ? "closes the frames that were unwound" : "opens the function's frame");
    sequences_.request(TALLY_REQUEST_ENTER);
  }
  writer_.note(source.is_landing_pad ? "counts entries from the unwinder" : "counts entries from outside");
  sequences_.count(plan_.counter_of(block, abi::kCountsDoor), source.live_in);
  writer_.span(abi::Span::arrived, block);
  writer_.jump(x86::kAlways, labels(block).body);
}

// As offsets into the fragments, until those have their addresses.
void Emitter::record_addresses() {
  for (u32 block = function_.first_block; block < function_.end_block; block++) {
    const Labels& own = labels(block);
    job_.plan.blocks[block].copy = writer_.offset_of(place_of(block), own.body_position);
    job_.entry_lengths[block] = static_cast<u8>(own.body_position - own.called_position);
  }
  for (Door& door : code_.doors) door.offset = writer_.offset_of(Place::side, door.offset);
  code_.pieces.shrink_to_fit();
}

void emit_function(Job& job, u32 function) { Emitter(job, function).run(); }

}  // namespace tally::rewrite
