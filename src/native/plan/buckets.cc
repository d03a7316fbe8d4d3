// Gives each call site its bucket in the function's nodes; abi/call_tree.h has the structure. A busy site gets a bucket
// of its own, so that its child is always the first there. The others share, which keeps nodes small.
#include <algorithm>

#include "native/abi/call_tree.h"
#include "native/plan/passes.h"

namespace tally::plan {

void choose_buckets(const cfg::Function& function, Plan& plan) {
  constexpr u32 kSitesInSharedBucket = 3;
  std::vector<u32> sites;
  for (u32 block = function.first_block; block < function.end_block; block++) {
    if (plan.may_open_frame(block) || plan.blocks[block].next_link == abi::Link::entry) sites.push_back(block);
  }
  std::ranges::stable_sort(sites, std::greater(), [&](u32 block) { return plan.details[block].weight.runs; });
  const auto busy =
      std::min<u32>(std::ranges::count_if(sites, [&](u32 block) { return plan.runs_often(block); }), abi::kBuckets - 1);
  const u32 wanted = busy + std::min<u32>((sites.size() - busy) / kSitesInSharedBucket, TALLY_BUCKETS_IN_EXTENSION);
  const u32 end = std::min(
      TALLY_BUCKETS_IN_NODE + abi::extensions_before(std::max(wanted, busy + 1) - 1) * TALLY_BUCKETS_IN_EXTENSION,
      abi::kBuckets);
  for (u32 i = 0; i < sites.size(); i++)
    plan.blocks[sites[i]].bucket = static_cast<u8>(i < busy ? i : busy + (i - busy) % (end - busy));
}

}  // namespace tally::plan
