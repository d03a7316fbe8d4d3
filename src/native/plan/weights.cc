// How often each block is expected to run: from an earlier run where there is one, else from the shape of the code.
#include <algorithm>

#include "native/plan/passes.h"

namespace tally::plan {
namespace {

using x86::Flow;

constexpr float kLoopRounds = 6;
constexpr float kRare = 0.01F;
constexpr float kGreatestEstimate = 1e6F;
// Beside a real count an estimate only breaks ties.
constexpr float kEstimateShare = 1e-7F;

class Estimator {
 public:
  Estimator(const cfg::Program& program, const cfg::Function& function, Plan& plan)
      : program_(program), function_(function), plan_(plan), nodes_(function.end_block - function.first_block) {}

  void run() {
    for (u32 block = function_.first_block; block < function_.end_block; block++) {
      if (node(block).state != Node::unseen) continue;
      const cfg::Block& source = program_.blocks[block];
      const bool is_rare = function_.is_part || source.is_landing_pad || source.is_guess;
      weight(block).runs = is_rare ? kRare * kRare : block == function_.first_block ? 1 : 0.3F;
      search_from(block);
    }
    for (size_t i = finished_.size(); i-- > 0;) spread(finished_[i]);
  }

 private:
  struct Node {
    enum State : u8 { unseen, open, done };
    State state = unseen;
    bool is_loop_head = false;
    u32 rank = 0;  // in the order of finishing
  };

  Node& node(u32 block) { return nodes_[block - function_.first_block]; }
  Weight& weight(u32 block) { return plan_.details[block].weight; }

  u32 successor_count(const cfg::Block& block) const {
    return block.table == cfg::kNone ? 2 : static_cast<u32>(program_.tables[block.table].targets.size());
  }

  u32 successor(const cfg::Block& block, u32 i) const {
    if (block.table != cfg::kNone) return program_.tables[block.table].targets[i];
    return i == 1 ? block.next : block.flow == Flow::call ? cfg::kNone : block.taken;
  }

  void search_from(u32 root) {
    std::vector<std::pair<u32, u32>> path{{root, 0}};
    node(root).state = Node::open;
    while (!path.empty()) {
      auto& [block, next] = path.back();
      if (next == successor_count(program_.blocks[block])) {
        node(block).state = Node::done;
        node(block).rank = static_cast<u32>(finished_.size());
        finished_.push_back(block);
        path.pop_back();
        continue;
      }
      const u32 target = successor(program_.blocks[block], next++);
      if (!function_.holds(target)) continue;
      if (node(target).state == Node::open) node(target).is_loop_head = true;
      if (node(target).state != Node::unseen) continue;
      node(target).state = Node::open;
      path.emplace_back(target, 0);
    }
  }

  bool goes_back(u32 from, u32 to) { return function_.holds(to) && node(to).rank >= node(from).rank; }

  bool is_unlikely(u32 index) const {
    if (index == cfg::kNone) return true;
    const cfg::Block& block = program_.blocks[index];
    const bool never_returns = block.flow == Flow::call &&
                               (block.next == cfg::kNone || program_.blocks[block.next].function != block.function);
    return never_returns || block.flow == Flow::stop || (!function_.holds(index) && !program_.is_entry(index));
  }

  float chance_of_taking(u32 index) {
    const cfg::Block& block = program_.blocks[index];
    if (is_unlikely(block.taken)) return kRare;
    if (is_unlikely(block.next)) return 1 - kRare;
    if (goes_back(index, block.taken)) return 1 - 1 / kLoopRounds;
    if (goes_back(index, block.next)) return 1 / kLoopRounds;
    // Compilers lay the likely way straight.
    return 0.33F;
  }

  void spread(u32 index) {
    const cfg::Block& block = program_.blocks[index];
    Weight& own = weight(index);
    if (node(index).is_loop_head) own.runs = std::min(own.runs * kLoopRounds, kGreatestEstimate);
    if (plan_.blocks[index].exit == abi::Exit::branch) own.taken = own.runs * chance_of_taking(index);
    const u32 count = successor_count(block);
    for (u32 i = 0; i < count; i++) {
      const u32 target = successor(block, i);
      if (!function_.holds(target) || goes_back(index, target)) continue;
      const float share = block.table != cfg::kNone  ? own.runs / static_cast<float>(count)
                          : i == 1                   ? own.not_taken()
                          : block.flow == Flow::jump ? own.runs
                                                     : own.taken;
      weight(target).runs += share;
    }
  }

  const cfg::Program& program_;
  const cfg::Function& function_;
  Plan& plan_;
  std::vector<Node> nodes_;
  std::vector<u32> finished_;
};

}  // namespace

void estimate_weights(const cfg::Program& program, const cfg::Function& function, const Options& options, Plan& plan) {
  Estimator(program, function, plan).run();
  if (options.frequencies.empty()) return;
  auto known = std::ranges::lower_bound(options.frequencies, function.first_block, {}, &abi::BlockFrequency::block);
  for (u32 block = function.first_block; block < function.end_block; block++) {
    Weight& weight = plan.details[block].weight;
    weight = {weight.runs * kEstimateShare, weight.taken * kEstimateShare};
    if (known == options.frequencies.end() || known->block != block) continue;
    weight = {weight.runs + known->runs, weight.taken + known->taken};
    plan.blocks[block].flags |= abi::kIsHot;
    ++known;
  }
}

}  // namespace tally::plan
