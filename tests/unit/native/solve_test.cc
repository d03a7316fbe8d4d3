// For any program and any walk through it, the counts that the solver finds from the counters are those of the walk.
#include <gtest/gtest.h>

#include <map>

#include "assembled.h"
#include "native/abi/position.h"
#include "native/abi/rewritten_file.h"
#include "native/rewrite/rewrite.h"
#include "native/solve/profile_builder.h"
#include "native/solve/solver.h"
#include "native/solve/unit_solver.h"
#include "profile/model/query.h"

namespace tally::solve {
namespace {

using abi::Exit;
using abi::Link;
using abi::SiteKind;

constexpr ModuleId kSelf = 0;

class Rewritten {
 public:
  Rewritten(const Assembled& program, const rewrite::Options& options) {
    OutputFile out(folder_.path() + "/copy");
    rewrite::rewrite(program.file().bytes(), options, out);
    out.commit();
    bytes_ = MappedFile(out.path());
  }

  const abi::Graph& graph() const { return abi::find_descriptor(bytes_.bytes())->graph(); }

 private:
  TemporaryFolder folder_;
  MappedFile bytes_;
};

// All by address. None is zero.
struct Counts {
  std::map<u64, u64> instructions;
  std::map<std::tuple<u64, u64, EdgeKind>, u64> edges;
  std::map<u64, u64> calls;
};

Counts counts_in(const Module& module) {
  Counts counts;
  for (const Block& block : module.blocks) {
    u64 address = block.address;
    for (const u8 length : module.lengths_of(block))
      counts.instructions[std::exchange(address, address + length)] += block.count;
  }
  for (const Edge& edge : module.edges) counts.edges[{edge.from, edge.to, edge.kind}] += edge.count;
  for (const Function& function : module.functions) {
    if (function.calls != 0) counts.calls[function.address] = function.calls;
  }
  return counts;
}

// Takes random ways through a graph. It counts all that it does, and beside that only what the copy's code and the
// runtime would. Calls may never return, or return twice; signals may end a walk, or resume it, in mid-block.
class Walker {
 public:
  Walker(const abi::Graph& graph, Dice& dice) : graph_(graph), dice_(dice), first_counters_(graph.blocks.size) {
    for (const abi::Unit& unit : graph.units) {
      for_each_block(graph, unit, [&](u32 block, u32 counter) {
        first_counters_[block] = unit.first_counter[graph.blocks[block].has(abi::kIsHot) ? 1 : 0] + counter;
      });
    }
    for (int walk = 0; walk < 30; walk++) walk_once();
    readings.counters.combine();
    readings.transfers.combine();
    readings.arrivals.combine();
    readings.faults_on_entry.combine();
  }

  Counts truth;
  ModuleReadings readings;

 private:
  static constexpr u32 kEnd = abi::kNone;

  void walk_once() {
    u32 block = dice_.below(graph_.blocks.size);
    u32 skipped = 0;
    if (graph_.blocks[block].has(abi::kCountsDoor)) {
      count(block, abi::kCountsDoor);
    } else {
      skipped = graph_.blocks[block].exit == Exit::table ? 0 : dice_.below(graph_.blocks[block].instructions);
      abi::Cursor cursor(graph_, block);
      while (cursor.done < skipped) cursor.advance();
      readings.arrivals.add(cursor.original, 1);
    }
    if (skipped == 0) note_entry(block);
    for (int blocks = 0; block != kEnd; blocks++) {
      const std::optional<u64> last = run_body(block, std::exchange(skipped, 0));
      block = last ? leave(block, *last) : kEnd;
      // A walk may be caught in a loop, and must end all the same.
      if (blocks == 100 && block != kEnd) return stop_before(block);
    }
  }

  // Gives the address of the last instruction, unless a signal came first.
  std::optional<u64> run_body(u32 block, u32 skipped) {
    const bool has_table = graph_.blocks[block].exit == Exit::table;
    abi::Cursor cursor(graph_, block);
    while (cursor.done < skipped) cursor.advance();
    u64 last = 0;
    while (!cursor.at_end()) {
      if (cursor.done > skipped && cursor.is_plain_copy() && !has_table && dice_.one_in(60)) {
        readings.arrivals.add(cursor.copy, -1);
        return std::nullopt;
      }
      if (cursor.original_length() != 0) truth.instructions[last = graph_.link_base + cursor.original]++;
      const bool was_counted = cursor.is_counted;
      cursor.advance();
      if (cursor.is_counted && !was_counted && !has_table) count(block, abi::kCountsBody);
    }
    return last;
  }

  // As if its first instruction faulted.
  void stop_before(u32 block) {
    readings.arrivals.add(graph_.blocks[block].address, -1);
    if (starts_function(block)) readings.faults_on_entry.add(graph_.blocks[block].address, 1);
  }

  // Gives the block that runs next.
  u32 leave(u32 index, u64 from) {
    const abi::Block& block = graph_.blocks[index];
    const Source source{index, from};
    switch (block.exit) {
      case Exit::fall:
      case Exit::syscall: return go_on(source);
      case Exit::branch:
        if (dice_.one_in(2)) return go_on(source);
        [[fallthrough]];
      case Exit::jump:
        count(index, abi::kCountsTaken);
        return follow(source, block.taken_link, block.taken, EdgeKind::jump);
      case Exit::call: callers_.push_back(source); return follow(source, block.taken_link, block.taken, EdgeKind::call);
      case Exit::indirect_call:
        callers_.push_back(source);
        return look_up(source, dice_.below(graph_.blocks.size), SiteKind::call, EdgeKind::call);
      case Exit::indirect_jump: return look_up(source, dice_.below(graph_.blocks.size), SiteKind::jump, EdgeKind::jump);
      case Exit::table: {
        const abi::Table& table = graph_.tables[block.taken];
        const u32 entry = dice_.below(table.size + 1);
        if (entry == table.size)
          return look_up(source, dice_.below(graph_.blocks.size), SiteKind::jump, EdgeKind::jump);
        readings.counters.add(first_counters_[index] + abi::counters_before(block, abi::kHasEntryEdge) + entry, 1);
        return note_edge(source, graph_.table_targets[table.first_target + entry], EdgeKind::jump);
      }
      case Exit::ret: return callers_.empty() ? kEnd : go_on(callers_[dice_.below(callers_.size())]);
      case Exit::stop: break;
    }
    return kEnd;
  }

  struct Source {
    u32 block;
    u64 address;
  };

  u32 go_on(Source source) {
    const abi::Block& block = graph_.blocks[source.block];
    count(source.block, abi::kCountsNext);
    return follow(source, block.next_link, block.next, EdgeKind::fall_through);
  }

  u32 follow(Source source, Link link, u32 target, EdgeKind kind) {
    if (link == Link::far)
      return look_up(source, target, kind == EdgeKind::fall_through ? SiteKind::far_next : SiteKind::far_taken, kind);
    if (link == Link::entry) count(target, abi::kCountsEntry);
    return note_edge(source, target, kind);
  }

  u32 look_up(Source source, u32 target, SiteKind site, EdgeKind kind) {
    readings.transfers.add({source.block, kSelf, address_of(target), site}, 1);
    readings.arrivals.add(graph_.blocks[target].address, 1);
    return note_edge(source, target, kind);
  }

  u32 note_edge(Source source, u32 target, EdgeKind kind) {
    truth.edges[{source.address, address_of(target), kind}]++;
    if (kind == EdgeKind::call || graph_.function_of(source.block) != graph_.function_of(target)) note_entry(target);
    return target;
  }

  bool starts_function(u32 block) const { return graph_.functions[graph_.function_of(block)].first_block == block; }

  void note_entry(u32 block) {
    if (starts_function(block)) truth.calls[address_of(block)]++;
  }

  void count(u32 index, abi::BlockFlag role) {
    const abi::Block& block = graph_.blocks[index];
    if (block.has(role)) readings.counters.add(first_counters_[index] + abi::counters_before(block, role), 1);
  }

  u64 address_of(u32 block) const { return graph_.link_base + graph_.blocks[block].address; }

  const abi::Graph& graph_;
  Dice& dice_;
  std::vector<u32> first_counters_;
  std::vector<Source> callers_;
};

void check_walks(const abi::Graph& graph, Dice& dice, std::vector<abi::BlockFrequency>& frequencies) {
  const Walker walker(graph, dice);
  Module module;
  const Solution solution = solve_module(graph, walker.readings, kSelf, module);
  const Counts solved = counts_in(module);
  ASSERT_EQ(solved.instructions, walker.truth.instructions);
  ASSERT_EQ(solved.edges, walker.truth.edges);
  ASSERT_EQ(solved.calls, walker.truth.calls);
  ASSERT_EQ(solution.contradictions + solution.half_made_counts, 0U);
  ASSERT_EQ(solve_instruction_total(graph, walker.readings), instruction_total(module));
  frequencies = solution.frequencies;
}

TEST(Solver, FindsTheCountsOfAnyWalk) {
  for (u32 seed = 0; seed < 100; seed++) {
    Dice dice(seed);
    const std::string source = random_assembly(dice);
    SCOPED_TRACE(testing::Message() << "seed " << seed << "\n" << source);
    const Assembled program(source);
    const abi::Style style{.has_stacks = seed % 3 == 1, .is_plain = seed % 10 == 9};
    // The second plan is tuned by the first walk, which leaves some blocks cold that the second then visits.
    std::vector<abi::BlockFrequency> frequencies;
    for (int round = 0; round < 2; round++) {
      const Rewritten copy(program, {.style = style, .frequencies = frequencies});
      ASSERT_NO_FATAL_FAILURE(check_walks(copy.graph(), dice, frequencies));
    }
  }
}

// Faults are found by the kind of gap that they leave, so each of these checks must be able to leave its kind.
class Checks : public testing::Test {
 protected:
  // The gaps of a run in which `f` was entered once, its only counter reached `counter`, and its stack has `self`.
  std::vector<GapKind> gaps_of(i64 counter, u64 self, u64 cut_off_threads = 0) const {
    const abi::Graph& graph = copy_.graph();
    Catalog catalog;
    const Code code{{.kind = abi::CodeRecord::counted}, "program"};
    catalog.identify({&code, 1}, [&](const abi::CodeRecord&) {
      return std::shared_ptr<const abi::Graph>(&graph, [](const abi::Graph*) {});
    });
    Readings readings;
    readings.of(kSelf).arrivals.add(graph.blocks[0].address, 1);
    readings.of(kSelf).counters.add(graph.counters - 1, counter);
    readings.gaps.add(GapKind::cut_off, "killed", cut_off_threads);
    readings.combine();
    const Thread thread{.stacks = {{.frame = {kSelf, program_.address_of("f")}, .calls = 1, .self = self}}};
    std::vector<GapKind> kinds;
    for (const Gap& gap : build_profile(catalog, std::move(readings), {thread}, {}).profile.gaps)
      kinds.push_back(gap.kind);
    return kinds;
  }

  // Either way through it has five instructions.
  const Assembled program_{
      "function f; test %edi, %edi; jz 1f; inc %eax; jmp 2f; 1: dec %eax; dec %eax; 2: ret; end f"};
  const Rewritten copy_{program_, {}};
};

TEST_F(Checks, ASoundRunHasNoGap) {
  EXPECT_EQ(gaps_of(0, 5), std::vector<GapKind>());
  EXPECT_EQ(gaps_of(1, 5), std::vector<GapKind>());
}

TEST_F(Checks, StacksThatMissTheTotalAreLost) {
  EXPECT_EQ(gaps_of(1, 4), std::vector{GapKind::stacks_lost});
  EXPECT_EQ(gaps_of(1, 6), std::vector{GapKind::stacks_lost});
}

TEST_F(Checks, ACutOffThreadExplainsAnErrorOfOnlyOne) {
  EXPECT_EQ(gaps_of(2, 5), std::vector{GapKind::unexplained});
  EXPECT_EQ(gaps_of(2, 5, 1), std::vector{GapKind::cut_off});
  EXPECT_EQ(gaps_of(3, 5, 1), (std::vector{GapKind::cut_off, GapKind::unexplained}));
}

}  // namespace
}  // namespace tally::solve
