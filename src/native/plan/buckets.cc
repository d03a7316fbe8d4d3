// Gives each call site its bucket in the function's nodes; abi/call_tree.h has the structure. A site with a bucket of
// its own always finds its child there first. If there are too many sites, the busiest keep theirs and the rest share.
#include <algorithm>

#include "native/abi/call_tree.h"
#include "native/plan/passes.h"

namespace tally::plan {

void choose_buckets(const cfg::Function& function, Plan& plan) {
  // The rest are left for sharing, since another input makes other sites busy.
  constexpr u32 kMaxReserved = TALLY_BUCKETS_IN_NODE + TALLY_BUCKETS_IN_EXTENSION;
  std::vector<u32> sites;
  std::vector<u32> self_calls;
  for (u32 block = function.first_block; block < function.end_block; block++) {
    plan.details[block].key_block = block;
    const bool calls_itself = plan.blocks[block].calls(function.first_block);
    if (calls_itself) self_calls.push_back(block);
    if (calls_itself && self_calls.size() > 1) continue;
    if (plan.may_open_frame(block) || plan.blocks[block].next_link == abi::Link::entry) sites.push_back(block);
  }
  std::ranges::stable_sort(sites, std::greater(), [&](u32 block) { return plan.details[block].weight.runs; });
  const auto busy =
      std::min<u32>(std::ranges::count_if(sites, [&](u32 block) { return plan.runs_often(block); }), kMaxReserved);
  for (u32 i = 0; i < sites.size(); i++)
    plan.blocks[sites[i]].bucket = static_cast<u8>(i < busy ? i : busy + (i - busy) % (abi::kBuckets - busy));
  for (const u32 block : self_calls) {
    plan.blocks[block].bucket = plan.blocks[self_calls[0]].bucket;
    plan.details[block].key_block = self_calls[0];
  }
}

}  // namespace tally::plan
