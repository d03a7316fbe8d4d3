// Links the blocks, and orders the units so that most need no counter for their calls: the solver knows how often each
// call ran before it comes to the callee. Only a unit that closes a cycle of calls counts its own.
#include <algorithm>

#include "native/plan/passes.h"
#include "native/plan/spanning_tree.h"

namespace tally::plan {
namespace {

using abi::Exit;
using abi::Link;
using x86::Flow;

Exit exit_of(const cfg::Block& block) {
  switch (block.flow) {
    case Flow::next: return Exit::fall;
    case Flow::jump: return Exit::jump;
    case Flow::branch:
    case Flow::odd_branch: return Exit::branch;
    case Flow::call: return Exit::call;
    case Flow::indirect_call: return Exit::indirect_call;
    case Flow::indirect_jump: return block.table == cfg::kNone ? Exit::indirect_jump : Exit::table;
    case Flow::ret: return Exit::ret;
    case Flow::syscall: return Exit::syscall;
    case Flow::stop: break;
  }
  return Exit::stop;
}

Link link_to(const cfg::Program& program, const cfg::Block& from, u32 target, bool is_call) {
  if (target == cfg::kNone) return Link::far;
  if (!is_call && program.blocks[target].function == from.function) return Link::local;
  if (from.is_guess) return Link::far;
  return is_call || program.is_entry(target) ? Link::entry : Link::local;
}

using Call = std::pair<u32, u32>;  // functions, and later the first functions of units

std::vector<Call> link_blocks(const cfg::Program& program, const Options& options, Plan& plan, DisjointSets& groups) {
  std::vector<Call> calls;
  for (u32 i = 0; i < program.blocks.size(); i++) {
    const cfg::Block& source = program.blocks[i];
    const auto note_tail_call = [&] {
      plan.details[program.functions[source.function].first_block].has_tail_calls = true;
    };
    if (source.flow == Flow::indirect_jump) note_tail_call();
    const auto link = [&](u32 target, bool is_call) {
      const Link kind = link_to(program, source, target, is_call);
      if (!is_call && (kind == Link::far || program.blocks[target].function != source.function)) note_tail_call();
      if (kind == Link::local) groups.join(source.function, program.blocks[target].function);
      if (kind == Link::entry) {
        plan.details[target].has_direct_callers = true;
        calls.emplace_back(source.function, program.blocks[target].function);
      }
      return kind;
    };
    abi::Block& block = plan.blocks[i];
    block.address = source.address;
    block.instructions = source.length;
    block.exit = exit_of(source);
    block.taken = block.exit == Exit::table ? source.table : source.taken;
    block.next = source.next;
    if (program.is_entry(i)) block.flags |= abi::kIsEntry;
    if (block.exit == Exit::jump || block.exit == Exit::branch || block.exit == Exit::call) {
      block.taken_link = link(source.taken, block.exit == Exit::call);
    }
    if (!program.last_of(source).goes_on()) continue;
    // A block's index names one callee in the tree of calls, so a second needs a site.
    const bool has_two_callees = options.has_stacks && block.taken_link == Link::entry &&
                                 link_to(program, source, source.next, false) == Link::entry;
    block.next_link = link(has_two_callees ? cfg::kNone : source.next, false);
  }
  return calls;
}

struct CallOrder {
  std::vector<u32> callers_first;
  std::vector<bool> closes_cycle;
};

CallOrder order_by_calls(const std::vector<u32>& roots, const std::vector<Call>& calls, size_t size) {
  enum State : u8 { unseen, open, done };
  std::vector<State> states(size, unseen);
  CallOrder order{{}, std::vector<bool>(size)};
  std::vector<std::pair<u32, size_t>> path;
  const auto visit = [&](u32 unit) {
    if (states[unit] == open) order.closes_cycle[unit] = true;
    if (states[unit] != unseen) return;
    states[unit] = open;
    path.emplace_back(unit, std::ranges::lower_bound(calls, Call(unit, 0)) - calls.begin());
  };
  for (const u32 root : roots) {
    for (visit(root); !path.empty();) {
      auto& [unit, next] = path.back();
      if (next < calls.size() && calls[next].first == unit) {
        visit(calls[next++].second);
      } else {
        states[unit] = done;
        order.callers_first.push_back(unit);
        path.pop_back();
      }
    }
  }
  std::ranges::reverse(order.callers_first);
  return order;
}

}  // namespace

void form_units(const cfg::Program& program, const Options& options, Plan& plan) {
  const auto count = static_cast<u32>(program.functions.size());
  DisjointSets groups(count);
  std::vector<Call> calls = link_blocks(program, options, plan, groups);
  for (Call& call : calls) call = {groups.find(call.first), groups.find(call.second)};
  std::ranges::sort(calls);
  for (u32 i = 0; i < plan.blocks.size(); i++) {
    const auto unit_of = [&](u32 block) { return groups.find(program.blocks[block].function); };
    const abi::Block& block = plan.blocks[i];
    plan.details[i].calls_other_unit =
        block.exit == Exit::call && block.taken_link == Link::entry && unit_of(i) != unit_of(block.taken);
  }

  std::vector<u32> leaders;
  std::vector<std::pair<u32, u32>> membership;
  for (u32 function = 0; function < count; function++) {
    if (groups.find(function) == function) leaders.push_back(function);
    membership.emplace_back(groups.find(function), function);
  }
  std::ranges::sort(membership);

  const CallOrder order = order_by_calls(leaders, calls, count);
  plan.functions.resize(count);
  for (const u32 leader : order.callers_first) {
    abi::Unit unit{.first_member = static_cast<u32>(plan.members.size()),
                   .is_derived = !order.closes_cycle[leader] && !options.counts_every_edge ? 1U : 0U};
    u32 blocks = 0;
    auto member = std::ranges::lower_bound(membership, std::pair(leader, u32{0}));
    for (; member != membership.end() && member->first == leader; ++member, unit.members++) {
      const cfg::Function& function = program.functions[member->second];
      plan.members.push_back(member->second);
      plan.functions[member->second] = {.address = function.address,
                                        .size = function.size,
                                        .first_block = function.first_block,
                                        .unit = static_cast<u32>(plan.units.size()),
                                        .blocks_before = blocks};
      blocks += function.end_block - function.first_block;
    }
    plan.units.push_back(unit);
    for_each_block(program, plan, unit, [&](u32 block) {
      if (unit.is_derived == 0 && plan.details[block].has_direct_callers)
        plan.blocks[block].flags |= abi::kHasEntryEdge;
    });
  }
}

}  // namespace tally::plan
