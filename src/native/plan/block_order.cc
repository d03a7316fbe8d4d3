// Orders a function's blocks. With no earlier run the compiler's order stays. With one, the blocks that ran are chained
// along their heaviest edges and the others move out of line, which wins back some of what counting costs.
#include <algorithm>
#include <numeric>

#include "native/plan/passes.h"
#include "native/plan/spanning_tree.h"

namespace tally::plan {
namespace {

using abi::Exit;

struct Succession {
  float gain;
  u32 from;  // both numbered within the function
  u32 to;
};

std::vector<Succession> hot_successions(const cfg::Function& function, const Plan& plan) {
  // Keeps the compiler's choice where the counts hardly differ.
  constexpr float kBonusOfOldOrder = 1.05F;
  std::vector<Succession> all;
  for (u32 index = function.first_block; index < function.end_block; index++) {
    const abi::Block& block = plan.blocks[index];
    const Weight weight = plan.details[index].weight;
    const auto add = [&](u32 target, float gain) {
      if (target <= function.first_block || target >= function.end_block || gain < 1) return;
      if (plan.blocks[target].has(abi::kIsHot))
        all.push_back({gain, index - function.first_block, target - function.first_block});
    };
    if (!block.has(abi::kIsHot)) continue;
    // A branch needs a jump only if neither successor follows, but any other way on needs one as soon as it does not.
    constexpr float kSavedJump = 1.3F;
    if (block.exit == Exit::jump) add(block.taken, weight.runs * kSavedJump);
    if (block.exit == Exit::branch) add(block.taken, weight.taken);
    add(block.next, (block.exit == Exit::branch ? weight.not_taken() : weight.runs * kSavedJump) * kBonusOfOldOrder);
  }
  std::ranges::stable_sort(all, std::greater(), &Succession::gain);
  return all;
}

void chain(const cfg::Function& function, Plan& plan, std::span<u32> order) {
  const auto count = static_cast<u32>(order.size());
  std::vector<u32> next(count, cfg::kNone);
  std::vector<bool> has_previous(count);
  DisjointSets chains(count);
  for (const Succession& edge : hot_successions(function, plan)) {
    if (next[edge.from] != cfg::kNone || has_previous[edge.to] || !chains.join(edge.from, edge.to)) continue;
    next[edge.from] = edge.to;
    has_previous[edge.to] = true;
  }

  struct Chain {
    u32 head;
    float density;
  };
  std::vector<Chain> heads;
  for (u32 head = 0; head < count; head++) {
    if (has_previous[head]) continue;
    float runs = 0;
    float size = 0;
    for (u32 i = head; i != cfg::kNone; i = next[i]) {
      const auto instructions = static_cast<float>(plan.blocks[function.first_block + i].instructions);
      runs += plan.details[function.first_block + i].weight.runs * instructions;
      size += instructions;
    }
    heads.push_back({head, plan.blocks[function.first_block + head].has(abi::kIsHot) ? runs / size : 0});
  }
  std::stable_sort(heads.begin() + 1, heads.end(),
                   [](const Chain& a, const Chain& b) { return a.density > b.density; });
  auto out = order.begin();
  for (const Chain& head : heads) {
    for (u32 i = head.head; i != cfg::kNone; i = next[i]) *out++ = function.first_block + i;
  }
}

}  // namespace

void order_blocks(const cfg::Program& program, const cfg::Function& function, Plan& plan) {
  const std::span order =
      std::span(plan.order).subspan(function.first_block, function.end_block - function.first_block);
  std::iota(order.begin(), order.end(), function.first_block);
  const bool has_run = std::ranges::any_of(order, [&](u32 block) { return plan.blocks[block].has(abi::kIsHot); });
  for (const u32 block : order) {
    plan.details[block].is_out_of_line =
        has_run ? !plan.blocks[block].has(abi::kIsHot) : program.blocks[block].is_guess;
  }
  if (has_run) chain(function, plan, order);
  std::ranges::stable_partition(order, [&](u32 block) { return !plan.details[block].is_out_of_line; });
  for (size_t i = 0; i + 1 < order.size(); i++) {
    const abi::Block& block = plan.blocks[order[i]];
    plan.details[order[i]].taken_follows = block.exit == Exit::branch && block.taken == order[i + 1];
  }
}

}  // namespace tally::plan
