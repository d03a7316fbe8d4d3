#include "profile/format/stack_sections.h"

#include <algorithm>

#include "base/support/error.h"
#include "profile/format/fields.h"

namespace tally::format {
namespace {

constexpr size_t kNodesPerSection = 1 << 18;

// The reserved function ids.
constexpr u64 kLostFramesId = 0;
constexpr u64 kUnlistedFunction = 1;
constexpr u64 kFirstFunction = 2;

// In preorder, a node's parent is the node before it or an ancestor of that. The node before the first is kNoNode.
u64 levels_up(const std::vector<StackNode>& nodes, u32 index) {
  u64 levels = 0;
  for (u32 node = index - 1; node != nodes[index].parent; node = nodes[node].parent) {
    if (node == kNoNode) fail("cannot write a profile that is not normalized");
    levels++;
  }
  return levels;
}

u64 caller_address(const std::vector<StackNode>& nodes, const StackNode& node) {
  return node.parent == kNoNode ? 0 : nodes[node.parent].frame.address;
}

// A site is stored as its distance from the start of its function. An unknown site, which is 0, must be the cheapest to
// store, so it trades places with a distance of 0.
u64 pack_site(u64 site, u64 function) { return site == 0 ? 0 : to_zigzag((site == function ? 0 : site) - function); }

u64 unpack_site(u64 number, u64 function) {
  const u64 site = function + from_zigzag(number);
  return number == 0 ? 0 : (site == 0 ? function : site);
}

}  // namespace

StackParts::StackParts(const Profile& profile) {
  size_t room = 0;
  for (size_t thread = 0; thread < profile.threads.size(); thread++) {
    const size_t size = profile.threads[thread].stacks.size();
    for (size_t first = 0; first < size;) {
      if (room == 0) {
        parts_.emplace_back();
        room = kNodesPerSection;
      }
      const size_t length = std::min(room, size - first);
      parts_.back().push_back({thread, first, first + length});
      first += length;
      room -= length;
    }
  }
  if (!parts_.empty()) functions_.emplace(profile);
}

PackedSection StackParts::pack(const Profile& profile, size_t part) const {
  std::array<ByteWriter, 5> columns;
  auto& [levels, frames, calls, weights, sites] = columns;
  for (const Slice& slice : parts_[part]) {
    const std::vector<StackNode>& nodes = profile.threads[slice.thread].stacks;
    for (size_t i = slice.first; i < slice.last; i++) {
      const StackNode& node = nodes[i];
      levels.uleb(levels_up(nodes, i));
      if (const u32 function = functions_->find(node.frame); function != FrameIndex::kAbsent) {
        frames.uleb(kFirstFunction + function);
      } else if (node.frame == kLostFrames) {
        frames.uleb(kLostFramesId);
      } else {
        frames.uleb(kUnlistedFunction);
        write_frame(frames, node.frame);
      }
      calls.uleb(node.calls);
      weights.uleb(node.self);
      sites.uleb(pack_site(node.site, caller_address(nodes, node)));
    }
  }
  return pack_section(SectionKind::stacks, columns);
}

void StackParts::read(const Container& file, const Container::Section& section, size_t part, Profile& profile) const {
  Columns columns = file.unpack(section);
  auto [levels, frames, calls, weights, sites] = columns.next<5>();
  for (const Slice& slice : parts_[part]) {
    for (size_t i = slice.first; i < slice.last; i++) {
      StackNode& node = profile.threads[slice.thread].stacks[i];
      node.parent = read_below(levels, kNoNode, file.name());
      const u64 function = read_below(frames, kFirstFunction + functions_->size(), file.name());
      if (function >= kFirstFunction) node.frame = (*functions_)[function - kFirstFunction];
      if (function == kUnlistedFunction) node.frame = read_frame(frames, file.name());
      node.calls = calls.uleb();
      node.self = weights.uleb();
      if (file.version() > 1) node.site = sites.uleb();
    }
  }
}

// An ancestor may be in a part that is not read yet, so read() leaves `parent` and `site` as the file has them.
void link_parents(Thread& thread, std::string_view name) {
  std::vector<u32> path;
  for (u32 i = 0; i < thread.stacks.size(); i++) {
    u32& parent = thread.stacks[i].parent;
    if (parent > path.size()) fail_damaged(name);
    path.resize(path.size() - parent);
    parent = path.empty() ? kNoNode : path.back();
    thread.stacks[i].site = unpack_site(thread.stacks[i].site, caller_address(thread.stacks, thread.stacks[i]));
    path.push_back(i);
  }
}

}  // namespace tally::format
