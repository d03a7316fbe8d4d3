// Where counters go. solve_test.cc shows that they are enough; these tests show that they are few and cheap.
#include "native/plan/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "assembled.h"
#include "native/plan/spanning_tree.h"

namespace tally::plan {
namespace {

using abi::Exit;
using abi::Link;

constexpr u8 kAnyCounter =
    abi::kCountsDoor | abi::kCountsEntry | abi::kCountsBody | abi::kCountsTaken | abi::kCountsNext;

std::vector<WeightedEdge> random_edges(Dice& dice, u32 nodes) {
  std::vector<WeightedEdge> edges(dice.below(10));
  for (WeightedEdge& edge : edges)
    edge = {dice.below(nodes), dice.below(nodes), static_cast<float>(dice.below(6)), static_cast<i32>(dice.below(9))};
  return edges;
}

// Of the edges whose bits are set in `chosen`; negative if they form a cycle.
float forest_cost(u32 nodes, const std::vector<WeightedEdge>& edges, u32 chosen) {
  std::vector<u32> tree_of(nodes);
  for (u32 node = 0; node < nodes; node++) tree_of[node] = node;
  float cost = 0;
  for (size_t i = 0; i < edges.size(); i++) {
    if ((chosen >> i & 1) == 0) continue;
    const u32 from = tree_of[edges[i].from];
    const u32 to = tree_of[edges[i].to];
    if (from == to) return -1;
    std::ranges::replace(tree_of, from, to);
    cost += edges[i].cost;
  }
  return cost;
}

TEST(SpanningForest, NoOtherForestCostsMore) {
  for (u32 seed = 0; seed < 100; seed++) {
    Dice dice(seed);
    const u32 nodes = 1 + dice.below(7);
    const std::vector<WeightedEdge> edges = random_edges(dice, nodes);
    const std::vector<bool> in_forest = maximum_spanning_forest(nodes, edges);
    u32 chosen = 0;
    for (size_t i = 0; i < edges.size(); i++) chosen |= in_forest[i] ? 1U << i : 0;
    const float cost = forest_cost(nodes, edges, chosen);
    for (u32 other = 0; other < 1U << edges.size(); other++) {
      const float other_cost = forest_cost(nodes, edges, other);
      ASSERT_LE(other_cost, cost) << seed;
      ASSERT_TRUE(other_cost < 0 || std::popcount(other) <= std::popcount(chosen)) << seed;
    }
  }
}

TEST(SpanningForest, PotentialsDifferByTheLengthsOfItsEdges) {
  for (u32 seed = 0; seed < 300; seed++) {
    Dice dice(seed);
    const u32 nodes = 1 + dice.below(9);
    const std::vector<WeightedEdge> edges = random_edges(dice, nodes);
    const std::vector<bool> in_forest = maximum_spanning_forest(nodes, edges);
    const std::vector<i32> found = potentials(nodes, edges, in_forest);
    ASSERT_EQ(found[0], 0);
    for (size_t i = 0; i < edges.size(); i++)
      ASSERT_TRUE(!in_forest[i] || found[edges[i].to] - found[edges[i].from] == edges[i].length) << seed;
  }
}

constexpr const char* kDiamond = R"(
  function f; test %edi, %edi; jz right
  left: add $1, %eax; jmp join
  right: add $2, %eax
  join: add $3, %eax; ret; end f)";

TEST(Counters, ADiamondNeedsOneOnItsRareSide) {
  const Analysed code(kDiamond);
  for (const auto& [common, rare] : {std::pair("left", "right"), std::pair("right", "left")}) {
    const auto runs = [&, name = std::string_view(common)](const char* label) { return name == label ? 990.F : 10.F; };
    const std::vector<abi::BlockFrequency> frequencies{{code.index_of("f"), 1000, runs("right")},
                                                       {code.index_of("left"), runs("left")},
                                                       {code.index_of("right"), runs("right")},
                                                       {code.index_of("join"), 1000}};
    const Plan plan = make_plan(code.program, {}, {.frequencies = frequencies});
    const abi::Block& top = plan.blocks[code.index_of("f")];
    EXPECT_EQ(plan.counters, 1U);
    EXPECT_TRUE(plan.blocks[code.index_of(rare)].has(abi::kCountsBody) ||
                top.has(code.index_of(rare) == top.taken ? abi::kCountsTaken : abi::kCountsNext));
    EXPECT_EQ(plan.order[1], code.index_of(common));
  }
}

TEST(Counters, OnlyRecursionCountsItsCalls) {
  const Analysed code(R"(
    function f; call leaf; call recursive; ret; end f
    function leaf; add $1, %eax; ret; end leaf
    function recursive; dec %edi; jz 1f; call recursive; 1: ret; end recursive)");
  const Plan plan = make_plan(code.program, {}, {});
  EXPECT_FALSE(plan.blocks[code.index_of("leaf")].has(kAnyCounter | abi::kHasEntryEdge));
  EXPECT_TRUE(plan.blocks[code.index_of("recursive")].has(abi::kHasEntryEdge));
}

TEST(Counters, OneInABodyGoesWhereTheFlagsAreDead) {
  const Analysed code("function f; jz 1f; middle: setz %al; cmp $1, %esi; jz 1f; nop; 1: ret; end f");
  const BlockPlan details = make_plan(code.program, {}, {}).details[code.index_of("middle")];
  EXPECT_EQ(details.pivot, 1);
  EXPECT_EQ(details.pivot_flags, 0);
}

// Calls `check` with plans for random programs, half of them guided by random frequencies.
template <typename Check>
void for_random_plans(Options options, const Check& check) {
  for (u32 seed = 0; seed < 50; seed++) {
    Dice dice(seed);
    const std::string source = random_assembly(dice);
    SCOPED_TRACE(source);
    const Analysed code(source);
    std::vector<abi::BlockFrequency> frequencies;
    for (u32 block = 0; block < code.program.blocks.size() && seed % 2 == 1; block++) {
      const u32 runs = 1 + dice.below(1000);
      if (!dice.one_in(3))
        frequencies.push_back({block, static_cast<float>(runs), static_cast<float>(dice.below(runs))});
    }
    options.frequencies = frequencies;
    ASSERT_NO_FATAL_FAILURE(check(code.program, make_plan(code.program, {}, options), dice));
  }
}

TEST(AnyPlan, OrdersEachBlockOnceAndSolvesCallersFirst) {
  for_random_plans({}, [](const cfg::Program& program, const Plan& plan, Dice&) {
    std::vector<u32> order = plan.order;
    for (const cfg::Function& function : program.functions)
      std::sort(order.begin() + function.first_block, order.begin() + function.end_block);
    const auto unit_of = [&](u32 block) { return plan.functions[program.blocks[block].function].unit; };
    for (u32 index = 0; index < plan.blocks.size(); index++) {
      ASSERT_EQ(order[index], index);
      const abi::Block& block = plan.blocks[index];
      for (const auto& [link, to] :
           {std::pair(block.taken_link, block.taken), std::pair(block.next_link, block.next)}) {
        ASSERT_TRUE(link != Link::local || unit_of(to) == unit_of(index));
        ASSERT_TRUE(link != Link::entry || plan.blocks[to].has(abi::kHasEntryEdge) || unit_of(to) > unit_of(index));
      }
    }
  });
}

// From a place where control can come in to where it leaves the unit, the steps must add up to the instructions.
void check_steps(const cfg::Program& program, const Plan& plan, Dice& dice, u32 index, i64 charged) {
  for (i64 instructions = 0, blocks = 0; blocks < 50; blocks++) {
    const abi::Block& block = plan.blocks[index];
    ASSERT_EQ(instructions - charged, plan.potentials[index].in);
    instructions += program.blocks[index].length;
    charged += plan.steps[index].body;
    const bool is_taken = block.exit == Exit::jump || (block.exit == Exit::branch && dice.one_in(2));
    if (block.exit == Exit::branch) charged += is_taken ? plan.steps[index].taken : plan.steps[index].next;
    if (block.exit > Exit::branch || (is_taken ? block.taken_link : block.next_link) != Link::local) {
      ASSERT_EQ(charged, instructions);
      return;
    }
    index = is_taken ? block.taken : block.next;
  }
}

TEST(AnyPlan, StepsAddUpToTheInstructionsOnEveryPath) {
  for_random_plans(
      {.has_stacks = true, .has_steps = true}, [](const cfg::Program& program, const Plan& plan, Dice& dice) {
        for (u32 round = 0; round < 10 * plan.blocks.size(); round++) {
          const u32 index = round / 10;
          const abi::Block& block = plan.blocks[index];
          if (program.is_entry(index) || program.marks.has(block.address, cfg::kAddressTaken | cfg::kInTable))
            check_steps(program, plan, dice, index, 0);
          if (block.is_call() && block.next_link == Link::local)
            check_steps(program, plan, dice, block.next, plan.steps[index].next);
        }
      });
}

}  // namespace
}  // namespace tally::plan
