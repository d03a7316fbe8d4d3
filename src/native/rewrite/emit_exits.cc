#include "native/rewrite/call_hooks.h"
#include "native/rewrite/emitter.h"

namespace tally::rewrite {
namespace {

using abi::Link;
using abi::SiteKind;
using abi::Span;
using x86::Instruction;

constexpr TargetOperand kTopOfStack{.kind = TargetOperand::in_memory, .memory = {.base = x86::rsp}};

struct Successor {
  Link link;
  u32 block;
};

Successor successor(const abi::Block& block, abi::BlockFlag role) {
  return role == abi::kCountsTaken ? Successor{block.taken_link, block.taken} : Successor{block.next_link, block.next};
}

abi::BlockFlag other_role(abi::BlockFlag role) {
  return role == abi::kCountsTaken ? abi::kCountsNext : abi::kCountsTaken;
}

}  // namespace

void Emitter::emit_exit(u32 block) {
  const cfg::Block& source = program_.blocks[block];
  const Instruction& last = program_.last_of(source);
  if (const abi::CallHook hook = hook_before_transfer(job_, source); hook != abi::CallHook::none) {
    piece(abi::kInserted, "tells the runtime of this call",
          [&] { sequences_.request(TALLY_REQUEST_BEFORE_CALL, static_cast<u32>(hook)); });
  }
  switch (plan_.blocks[block].exit) {
    case abi::Exit::fall: return emit_edge(block, abi::kCountsNext, true);
    case abi::Exit::jump: return emit_jump(block, last);
    case abi::Exit::branch:
      return source.flow == x86::Flow::branch ? emit_branch(block, last) : emit_odd_branch(block, last);
    case abi::Exit::call:
    case abi::Exit::indirect_call: return emit_call(block, last);
    case abi::Exit::syscall: return emit_syscall(block, last);
    case abi::Exit::indirect_jump: return emit_indirect_jump(block, last);
    case abi::Exit::table: return emit_table_jump(block);
    case abi::Exit::ret: return emit_return(block, last);
    case abi::Exit::stop: return emit_instruction(last);
  }
}

bool Emitter::has_code(u32 block, abi::BlockFlag role) const {
  const Link link = successor(plan_.blocks[block], role).link;
  if (simulates() && plan_.blocks[block].exit == abi::Exit::branch) return true;
  return plan_.blocks[block].has(role) || (role == abi::kCountsTaken ? steps(block).taken : steps(block).next) != 0 ||
         link == Link::far || (link == Link::entry && (function_.handles_return || job_.has(abi::kHasStacks)));
}

// What a jump to another function needs first.
void Emitter::prepare_tail_call(u32 block, abi::BlockFlag role, i32 step) {
  if (function_.handles_return && !job_.has(abi::kSwapsReturns))
    lookups_.convert_to_copy(block, SiteKind::to_copy, kTopOfStack);
  if (!job_.has(abi::kHasStacks)) return;
  const cfg::Block& target = program_.blocks[successor(plan_.blocks[block], role).block];
  // Hand-written code may run on into the next function with values in its red zone.
  const bool keeps_red_zone =
      role == abi::kCountsTaken ? function_.keeps_callers_red_zone : sequences_.is_red_zone_live();
  const bool is_quick = plan_.gets_long_code(block) && !keeps_red_zone;
  frames_.open({block, {kCallSite, block}, step, target.live_in, true, is_quick});
}

// Only an unconditional transfer can be far.
void Emitter::go(x86::Condition condition, u32 block, abi::BlockFlag role, bool may_fall_through) {
  const auto [link, target] = successor(plan_.blocks[block], role);
  const Instruction& last = program_.last_of(program_.blocks[block]);
  if (link == Link::far) {
    const bool is_taken = role == abi::kCountsTaken;
    return lookups_.careful_jump(block, is_taken ? SiteKind::far_taken : SiteKind::far_next,
                                 {.address = is_taken ? last.target() : last.end()});
  }
  if (!function_.holds(target)) {
    return out().jump(condition, x86::Reference{link == Link::entry ? kBlockCalled : kBlockBody, target});
  }
  if (may_fall_through && target == following_) return;
  writer_.jump(condition, labels(target).body);
}

void Emitter::charge_edge(u32 block, abi::BlockFlag role, i32 step) {
  const u32 target = successor(plan_.blocks[block], role).block;
  writer_.note("adds up the instructions that have run");
  if (plan_.blocks[block].exit == abi::Exit::syscall) return sequences_.charge_around_syscall(step);
  sequences_.charge(step, target == cfg::kNone ? x86::kAllFlags : program_.blocks[target].live_in,
                    dead_register(block, target, 0));
}

void Emitter::emit_edge(u32 block, abi::BlockFlag role, bool may_fall_through) {
  const abi::Block& source = plan_.blocks[block];
  const auto [link, target] = successor(source, role);
  const i32 step = role == abi::kCountsTaken ? steps(block).taken : steps(block).next;
  const bool opens_frame = link == Link::entry && job_.has(abi::kHasStacks);
  // After a call the edge's code goes on in the span of the return point.
  if (has_code(block, role) && (source.exit == abi::Exit::branch || source.exit == abi::Exit::fall)) {
    writer_.span(role == abi::kCountsTaken ? Span::on_taken_edge : Span::on_next_edge, block);
  }
  if (simulates() && source.exit == abi::Exit::branch) emit_branch_outcome(block, role == abi::kCountsTaken, target);
  if (source.has(role)) {
    writer_.note(source.exit != abi::Exit::branch ? "counts returns, since a call may never return, or do so twice"
                 : role == abi::kCountsTaken      ? "counts the taken branch, an edge outside the spanning tree"
                                                  : "counts the branch not taken, an edge outside the spanning tree");
    sequences_.count(plan_.counter_of(block, role),
                     target == cfg::kNone ? x86::kAllFlags : program_.blocks[target].live_in);
  }
  if (step != 0 && !opens_frame) charge_edge(block, role, step);
  writer_.note(opens_frame ? "opens the frame of the function that it goes on in" : "goes on to the next block");
  if (link == Link::entry) prepare_tail_call(block, role, step);
  if (link != Link::far) writer_.span(link == Link::entry ? Span::calling : Span::arrived, target);
  if (link == Link::local && function_.holds(target)) writer_.frame_as_at(program_.blocks[target].address);
  go(x86::kAlways, block, role, may_fall_through);
}

void Emitter::emit_jump(u32 block, const Instruction& jump) {
  const bool is_tail_call = plan_.blocks[block].taken_link == Link::entry;
  replace(jump, is_tail_call && job_.has(abi::kHasStacks) ? "opens the callee's frame, and jumps" : nullptr, [&] {
    if (is_tail_call) prepare_tail_call(block, abi::kCountsTaken, steps(block).body);
    go(x86::kAlways, block, abi::kCountsTaken, true);
  });
}

// One edge is the conditional jump, and the other runs on. An edge with code needs a stub to be the first kind.
void Emitter::emit_branch(u32 block, const Instruction& branch) {
  const abi::Block& source = plan_.blocks[block];
  const plan::Weight weight = plan_.details[block].weight;
  const auto weight_of = [&](abi::BlockFlag role) {
    return role == abi::kCountsTaken ? weight.taken : weight.not_taken();
  };
  const auto follows = [&](abi::BlockFlag role) {
    return successor(source, role).link == Link::local && successor(source, role).block == following_;
  };
  // In jumps that are taken, and a little for each that is needed at all.
  const auto cost_of_jumping = [&](abi::BlockFlag role) {
    return weight_of(role) * (has_code(block, role) ? 2.0F : 1.0F) +
           (follows(other_role(role)) ? 0 : weight_of(other_role(role)) + 0.05F * weight.runs);
  };
  const abi::BlockFlag jumping =
      cost_of_jumping(abi::kCountsNext) < cost_of_jumping(abi::kCountsTaken) ? abi::kCountsNext : abi::kCountsTaken;
  const auto condition = static_cast<x86::Condition>(branch.field ^ (jumping == abi::kCountsNext ? 1 : 0));

  replace(branch, jumping == abi::kCountsNext ? "inverted" : nullptr, [&] {
    if (!has_code(block, jumping)) return go(condition, block, jumping, false);
    const bool is_unused = source.has(abi::kIsHot) && weight_of(jumping) < 1;
    const Label stub = writer_.new_label(is_unused ? Place::side : writer_.place());
    writer_.jump(condition, stub);
    writer_.defer(stub, [this, block, jumping, address = branch.address] {
      writer_.frame_as_at(address);
      emit_edge(block, jumping, false);
    });
  });
  emit_edge(block, other_role(jumping), true);
}

// These reach only as far as the jump that follows them.
void Emitter::emit_odd_branch(u32 block, const Instruction& branch) {
  constexpr u8 kLongJumpSize = 5;
  const Bytes bytes = program_.bytes_of(branch);
  const bool has_wide_offset = bytes.size() >= 6 && bytes[bytes.size() - 6] == 0xc7;
  const Label not_taken = writer_.new_label(writer_.place());
  replace(branch, "has no long form", [&] {
    sequences_.long_no_op();
    out().append(bytes.first(bytes.size() - (has_wide_offset ? 4 : 1)));
    has_wide_offset ? out().append32(kLongJumpSize) : out().append({kLongJumpSize});
    out().jump(x86::kAlways, writer_.reference(not_taken));
  });
  emit_edge(block, abi::kCountsTaken, false);
  writer_.bind(not_taken);
  writer_.frame_as_at(branch.address);
  emit_edge(block, abi::kCountsNext, true);
}

TargetOperand Emitter::target_of(const Instruction& instruction) const {
  if (instruction.has_target()) return {.address = instruction.target()};
  const x86::Operand operand = program_.operands_of(instruction).at[0];
  if (operand.kind == x86::Operand::general_register) return {.kind = TargetOperand::in_register, .reg = operand.reg};
  return {.kind = TargetOperand::in_memory, .memory = operand.address, .address = instruction.target()};
}

// A busy call makes its PLT stub's jump itself. With stacks it cannot, since the stub has a frame.
bool Emitter::goes_past_stub(u32 block) const {
  const abi::Block& call = plan_.blocks[block];
  const bool is_plain_call = call.exit == abi::Exit::call && call.taken_link == Link::entry;
  if (job_.has_steps() || simulates() || job_.has(abi::kSwapsReturns) || !is_plain_call || !plan_.runs_often(block)) {
    return false;
  }
  const cfg::Block& stub = program_.blocks[call.taken];
  const bool is_only_jump = program_.functions[stub.function].is_plt_stub && program_.is_entry(call.taken) &&
                            stub.flow == x86::Flow::indirect_jump;
  const auto is_endbr64 = [&](const Instruction& first) {
    return to_text(program_.bytes_of(first)) == "\xf3\x0f\x1e\xfa";
  };
  return is_only_jump && (stub.length == 1 || (stub.length == 2 && is_endbr64(program_.instructions[stub.first]))) &&
         program_.blocks[block].live_out == 0 && !plan_.blocks[call.taken].has(abi::kHasEntryEdge) &&
         hook_before_transfer(job_, stub) == abi::CallHook::none;
}

const cfg::Function& Emitter::callee_of(const cfg::Block& call) const {
  return program_.functions[program_.blocks[call.taken].function];
}

void Emitter::emit_call(u32 block, const Instruction& call) {
  const cfg::Block& source = program_.blocks[block];
  const bool is_past_stub = goes_past_stub(block);
  const bool is_direct = plan_.blocks[block].taken_link == Link::entry && !is_past_stub;
  const bool is_import = is_direct && callee_of(source).is_plt_stub;
  const bool swaps = job_.has(abi::kSwapsReturns) && (!is_import || job_.has(abi::kSharesReturns));
  const TargetOperand target =
      is_direct ? TargetOperand() : target_of(is_past_stub ? program_.last_of(program_.blocks[source.taken]) : call);
  const bool reads_red_zone = target.memory.base == x86::rsp && target.memory.displacement < 0;
  const bool is_quick = target.kind != TargetOperand::constant && !reads_red_zone && !job_.options.style.is_plain;
  const abi::CallHook hook = hook_after_call(job_, source);
  if (hook == abi::CallHook::gives_backtrace) {
    piece(abi::kInserted, "tells the runtime of this call",
          [&] { sequences_.request(TALLY_REQUEST_BEFORE_CALL, static_cast<u32>(hook)); });
  }

  const Label returned = writer_.new_label(writer_.place());
  const bool opens_frame = is_direct && job_.has(abi::kHasStacks) && plan_.may_open_frame(block);
  replace(call,
          opens_frame ? "opens the callee's frame, and calls"
          : is_direct ? nullptr
                      : "looks up and counts the call's target",
          [&] {
            if (opens_frame)
              frames_.open({block,
                            {kCallSite, plan_.details[block].key_block},
                            steps(block).body,
                            source.live_out,
                            false,
                            plan_.gets_long_code(block)});
            if (!swaps && is_direct) return out().call({kBlockCalled, source.taken});
            if (!swaps && is_quick)
              return lookups_.quick_transfer(block, SiteKind::call, target, source.live_out, returned);
            if (target.kind == TargetOperand::in_memory) sequences_.touch(target.memory);
            // The call is real, so that the processor foresees its return. What it calls then jumps.
            const Label stub = writer_.new_label(swaps ? writer_.place() : Place::side);
            out().call(writer_.reference(stub));
            writer_.defer(stub, [=, this, end = call.end(), callee = source.taken, live = source.live_out] {
              writer_.span(Span::leaving, block);
              writer_.frame_as_at(cfg::kNone);
              writer_.note(swaps ? "makes the return address the original one" : "goes to the call's target");
              if (swaps) sequences_.swap_return(end);
              if (is_direct) return out().jump(x86::kAlways, x86::Reference{kBlockCalled, callee});
              const SiteKind kind = target.kind == TargetOperand::constant ? SiteKind::far_taken : SiteKind::call;
              is_quick ? lookups_.quick_transfer(block, kind, target.below(8), live)
                       : lookups_.careful_jump(block, kind, target.below(8));
            });
          });

  writer_.bind(returned);
  writer_.span(Span::returned, block);
  const bool may_have_left_module =
      !is_direct || (plan_.details[source.taken].has_tail_calls && !callee_of(source).keeps_callers_red_zone);
  if (job_.has(abi::kHasForeignLibc) && may_have_left_module) {
    writer_.note("notices a fork or a longjmp in code that is not rewritten");
    out().call(routine(abi::Routine::after_foreign_call));
  }
  if (hook != abi::CallHook::none) {
    writer_.note("makes the call's results original addresses");
    sequences_.request(TALLY_REQUEST_AFTER_CALL, static_cast<u32>(hook));
  }
  emit_edge(block, abi::kCountsNext, true);
}

void Emitter::emit_syscall(u32 block, const Instruction& syscall) {
  const std::optional<u64> number = syscall_number(program_, program_.blocks[block]);
  if (const i32 step = steps(block).body) {
    piece(abi::kStep, "adds up the instructions that have run", [&] { sequences_.charge_around_syscall(step); });
  }
  piece(abi::kInserted, "marks the thread's counts as whole, in case it dies in the kernel",
        [&] { sequences_.before_syscall(number); });
  replace(syscall, nullptr, [&] { out().append({0x0f, 0x05}); });
  writer_.span(Span::returned, block);
  writer_.note("marks the thread as running");
  sequences_.after_syscall();
  emit_edge(block, abi::kCountsNext, true);
}

void Emitter::emit_transfer(u32 block, SiteKind kind, const TargetOperand& target) {
  const cfg::Block& source = program_.blocks[block];
  // A jump through the GOT leaves the function, and so its red zone.
  const bool keeps_red_zone = function_.uses_red_zone && target.memory.base != x86::kRip;
  if (keeps_red_zone || function_.switches_stack || job_.options.style.is_plain) {
    return lookups_.careful_jump(block, kind, target);
  }
  lookups_.quick_transfer(block, kind, target, source.live_out | function_.live_at_jumps);
}

void Emitter::emit_indirect_jump(u32 block, const Instruction& jump) {
  // An interpreter in assembly is one function, whose dispatch has nothing to do with its helpers' return addresses.
  const bool is_dispatch = target_of(jump).memory.index != x86::kNoRegister && !program_.blocks[block].follows_handling;
  if (function_.handles_return && !is_dispatch && !job_.has(abi::kSwapsReturns)) {
    piece(abi::kInserted, "leads the return address back into the copy",
          [&] { lookups_.convert_to_copy(block, SiteKind::to_copy, kTopOfStack); });
  }
  const bool looks_like_tail_call =
      program_.blocks[block].ends_at_return_address && target_of(jump).memory.index == x86::kNoRegister;
  replace(jump, "looks up and counts the jump's target",
          [&] { emit_transfer(block, looks_like_tail_call ? SiteKind::tail_jump : SiteKind::jump, target_of(jump)); });
}

void Emitter::emit_table_jump(u32 block) {
  const u32 table_index = program_.blocks[block].table;
  const cfg::JumpTable& table = program_.tables[table_index];
  const std::span code = std::span(program_.instructions).subspan(table.load, table.jump - table.load + 1);
  const Label otherwise = writer_.new_label(Place::side);
  piece(abi::kCounter, "checks and counts the jump table's index",
        [&] { sequences_.commit_to_table(block, otherwise); });
  replace(code[0], "reads a table of the copy's addresses", [&] { sequences_.load_from_shadow(table, table_index); });
  for (const Instruction& instruction : code.subspan(1)) {
    writer_.frame_as_at(instruction.address);
    emit_instruction(instruction);
  }
  writer_.defer(otherwise, [this, block, code] {
    writer_.span(Span::leaving, block);
    writer_.note("the jump as it was, for an index or a table that was not foreseen");
    for (const Instruction& instruction : code) {
      writer_.frame_as_at(instruction.address);
      if (&instruction != &code.back()) copy(instruction);
    }
    emit_transfer(block, SiteKind::jump, target_of(code.back()));
  });
}

void Emitter::emit_return(u32 block, const Instruction& ret) {
  const cfg::Block& source = program_.blocks[block];
  const bool swaps = job_.has(abi::kSwapsReturns);
  // The quick ways to return are for a bare `ret`, and write below rsp.
  const bool is_usual = !program_.pops_arguments(source) && !function_.keeps_callers_red_zone;
  const bool is_converted = source.returns_elsewhere || (swaps && !is_usual);
  const bool has_stacks = job_.has(abi::kHasStacks);
  if (opens_libraries_) {
    piece(abi::kInserted, "files opened from here on are the program's",
          [&] { sequences_.set_byte(TALLY_WINDOW_LOADING, 0); });
  }
  if (!has_stacks && !swaps && !is_converted) return emit_instruction(ret);
  replace(ret, has_stacks ? "closes the frame and returns" : "returns into the copy", [&] {
    if (is_converted) {
      lookups_.convert_to_copy(block, SiteKind::ret, kTopOfStack);
    } else if (!has_stacks) {
      return sequences_.jump_to(source.live_out != 0 ? abi::Routine::swapped_return_keeping_flags
                                                     : abi::Routine::swapped_return);
    } else if (is_usual) {
      return frames_.close_and_return(block);
    } else {
      frames_.close(block);
    }
    copy(ret);
  });
}

}  // namespace tally::rewrite
