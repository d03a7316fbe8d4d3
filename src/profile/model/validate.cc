#include "profile/model/validate.h"

#include <algorithm>

#include "base/support/error.h"
#include "profile/model/query.h"

namespace tally {
namespace {

void require(bool holds, const char* problem) {
  if (!holds) fail("the profile is not valid: {}", problem);
}

void validate_module(const Module& module, size_t module_count) {
  const std::vector<u8>& lengths = module.instruction_lengths;
  require(lengths.size() <= ~u32{0}, "a module has over 4 billion instructions");
  require(std::ranges::count(lengths, 0) == 0, "an instruction has no length");
  for (const Block& block : module.blocks) {
    require(u64{block.first_length} + block.instructions <= lengths.size(), "a block lacks its instruction lengths");
    const bool is_near_the_top = block.address >> 40 == ~u64{0} >> 40;
    require(!is_near_the_top || extent_of(module, block).end >= block.address, "a block passes the last address");
  }
  for (const Edge& edge : module.edges) require(edge.to_module < module_count, "an edge leads to no module");
}

}  // namespace

void validate(const Profile& profile) {
  const size_t module_count = profile.modules.size();
  const auto is_known = [&](ModuleId module) { return module == kNoModule || module < module_count; };
  for (const Module& module : profile.modules) validate_module(module, module_count);
  for (const Thread& thread : profile.threads) {
    require(thread.stacks.size() < kNoNode, "a thread has over 4 billion stack nodes");
    require(thread.open_node == kNoNode || thread.open_node < thread.stacks.size(), "an open frame is not listed");
    for (u32 i = 0; i < thread.stacks.size(); i++) {
      const StackNode& node = thread.stacks[i];
      require(node.parent == kNoNode || node.parent < i, "a stack node comes before its parent");
      require(is_known(node.frame.module), "a stack frame is in no module");
    }
  }
  for (const Frame& frame : profile.timeline.frames) {
    require(is_known(frame.module), "a timeline frame is in no module");
  }
  for (const Gap& gap : profile.gaps) require(is_known(gap.module), "a gap is in no module");
}

}  // namespace tally
